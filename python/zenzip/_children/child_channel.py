"""The pipe from an isolated child to its parent."""

import json
import logging


class Channel(logging.Handler):
    """Sends log records, and finally the outcome, to the parent."""

    def __init__(self, pipe: int) -> None:
        super().__init__()
        self._pipe = open(pipe, "wb")  # noqa: SIM115

    def send(self, kind: str, content: object) -> None:
        self._pipe.write(b"\n" + json.dumps([kind, content], default=repr).encode() + b"\n")
        self._pipe.flush()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)
            plain = {"msg": record.getMessage(), "args": None, "exc_info": None}
            self.send("log", vars(record) | plain)
        except Exception:
            self.handleError(record)

    def take_over_logging(self, levels: dict[str, int]) -> None:
        """Replaces the child's log handlers. The parent has the same ones, and would log twice."""
        loggers = [logging.root, *logging.root.manager.loggerDict.values()]
        for logger in (it for it in loggers if isinstance(it, logging.Logger)):
            logger.handlers = [self] if logger is logging.root or not logger.propagate else []
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
