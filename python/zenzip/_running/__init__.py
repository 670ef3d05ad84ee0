"""A started app: its threads and event loops, and how it meets signals, forks and exits."""
