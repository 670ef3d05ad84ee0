"""Runs an app in the foreground, and says what it does."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from zenzip import _wording as wording
from zenzip._app import App, lifecycle_of
from zenzip._declaring.handlers import is_clean_exit
from zenzip._running.runtime import Runtime
from zenzip._tick import Tick, peek_abort_reason
from zenzip._wording import printable
from zenzip.cli import output, tables
from zenzip.cli.listening import Address, server_for, warn_if_exposed
from zenzip.errors import NotStartedError, Skip, ZenzipError

_LISTED = 50
log = logging.getLogger("zenzip.runs")


def serve(app: App, listen: Address | None = None) -> None:
    """Prints what `app` will run and when, logs each run, and drains on a signal."""
    names = [declaration.name for declaration in app.check()]
    show_logs()
    if logging.getLogger("zenzip").level == logging.NOTSET:
        logging.getLogger("zenzip").setLevel(logging.INFO)
    # A lambda cannot be imported, so it stays in this process when a run is isolated.
    app.wrap(lambda tick: _logged(tick))

    server = server_for(app, listen) if listen else None

    def on_start(runtime: Runtime) -> None:
        if server:
            server.run_in_background()
            output.say(f"Dashboard: {server.link}")
            warn_if_exposed(server)
        _announce(app, names, runtime)

    lifecycle_of(app).run_forever(on_start)
    log.info("stopped")


def show_logs() -> None:
    """Sends logs to standard error, unless the program has sent them somewhere itself."""
    if not log.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(
            _Printable("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S%z")
        )
        logging.root.addHandler(handler)


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def _announce(app: App, names: list[str], runtime: Runtime) -> None:
    runtime.on_stop.append(_note_stop)
    try:
        statuses = [app.status(name) for name in names[:_LISTED]]
    except NotStartedError:
        return
    except ZenzipError as error:
        return log.warning("cannot list the schedules: %s", error)
    output.say(f"Running {wording.counted(len(names), 'schedule')} from {app.store}\n")
    if statuses:
        tables.schedules(statuses, [wording.last_line(it.last_error) for it in statuses])
    if len(names) > _LISTED:
        output.say(f"and {len(names) - _LISTED:,} more; see zenzip status")
    if handlers := ", ".join(lifecycle_of(app).registry.named):
        output.say(f"Schedules added for these handlers run too: {handlers}")
    output.say("\nPress Ctrl-C to stop.")


def _note_stop() -> None:
    log.info("stopping once running jobs finish; a second signal aborts them")


@contextmanager
def _logged(tick: Tick) -> Iterator[None]:
    """The scheduler logs failures itself, with their tracebacks."""
    subject, began = f"{tick.schedule}: run {tick.run_id}", time.monotonic()
    log.info("%s started (%s, attempt %d)", subject, tick.cause, tick.attempt)
    ending = "raised"
    try:
        yield
        ending = "finished"
    except BaseException as error:
        if isinstance(error, Skip) or is_clean_exit(error):
            ending = "skipped itself" if isinstance(error, Skip) else "finished"
        raise
    finally:
        if reason := peek_abort_reason(tick):
            ending = f"was told to stop ({reason}) and ended"
        if ending != "raised":
            log.info(
                "%s %s in %s", subject, ending, wording.brief_duration(time.monotonic() - began)
            )
