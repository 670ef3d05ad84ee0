"""The trigger command."""

import json
import math
import time
from contextlib import suppress
from typing import Any

import click

from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.cli import output
from zenzip.cli.options import json_option, reason_option, store_option, timeout_option
from zenzip.values import Run

_LOOK_FOR_RETRIES_EVERY = 0.5


@click.command()
@click.argument("name")
@click.option("--wait", "-w", is_flag=True, help="Wait, and exit with 1 if it fails.")
@timeout_option
@json_option
@click.option("--args", metavar="JSON", type=json.loads, help="Laid over the schedule's args.")
@reason_option
@store_option
def trigger(
    client: Client,
    name: str,
    wait: bool,
    timeout: float | None,
    as_json: bool,
    args: Any,
    reason: str | None,
) -> int:
    """Start one run now. The next fire stays as it is."""
    is_served = client.status(name).active
    run = client.trigger(name, args=args, reason=reason)
    if not as_json:
        output.say(f"Queued run {run.id} of {name}.")
    if not is_served:
        output.remark("warning", wording.nobody_runs(name))
    if timeout is not None or (wait and is_served):
        run = _wait(client, run, math.inf if timeout is None else timeout)

    if as_json:
        output.json_array([run])
    elif run.finished:
        after = f" after {wording.took(run)}" if run.started_at else ""
        after = f" at attempt {run.attempt}" if run.attempt > 1 else after
        output.say(f"Run {run.id} {run.state}{after}.")
        if run.state in ("failed", "skipped") and run.error:
            output.say(wording.last_line(run.error))
    return int((wait or timeout is not None) and run.state not in ("succeeded", "skipped"))


def _wait(client: Client, run: Run, timeout: float) -> Run:
    """Reports failed attempts on the way, since a retry may be long in coming."""
    deadline, reported = time.monotonic() + timeout, 0
    while not run.finished:
        if (left := deadline - time.monotonic()) <= 0:
            output.remark("error", f"run {run.id} is still {run.state}; it has not been cancelled")
            break
        if run.state == "pending" and run.error and run.attempt != reported:
            reported = run.attempt
            output.remark("warning", f"waiting for a retry after {wording.last_line(run.error)}")
        with suppress(TimeoutError):
            return run.wait(min(left, _LOOK_FOR_RETRIES_EVERY))
        run = client.run(run.id)
    return run
