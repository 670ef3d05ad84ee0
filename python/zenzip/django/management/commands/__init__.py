"""The `zenzip` management command."""
