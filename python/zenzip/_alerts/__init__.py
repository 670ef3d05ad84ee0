"""Tells the outside world how runs went: messages, and pings to a monitor."""
