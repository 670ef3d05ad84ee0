"""The `zenzip` command."""

from zenzip.cli.program import main

__all__ = ["main"]
