"""The `zenzip` command."""

from typing import NoReturn


def main() -> NoReturn:
    # Imported late, so that borrowing one module of this package does not load every command.
    from zenzip.cli.program import execute

    raise SystemExit(execute())
