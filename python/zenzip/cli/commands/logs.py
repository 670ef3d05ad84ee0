"""The logs command."""

import re
import time

import click

from zenzip import _wording as wording
from zenzip._client import Client
from zenzip.cli import output
from zenzip.cli.options import store_option
from zenzip.values import Run

_POLL = 0.1
_CUT = re.compile(r"\n\[… ([\d,]+) bytes? cut …\]\n")


@click.command()
@click.argument("name", required=False)
@click.option("--run", "run_id", metavar="ID", help="This run, instead of the latest of NAME.")
@click.option("--follow", "-f", is_flag=True, help="Go on until the run has finished.")
@store_option
def logs(client: Client, name: str | None, run_id: str | None, follow: bool) -> None:
    """Print the output of a schedule's latest run."""
    if (name is None) == (run_id is None):
        raise click.UsageError("give a schedule's name, or --run ID")
    if (
        name
        and name.isdecimal()
        and name not in [it.name for it in client.status(prefix=name, limit=1)]
    ):
        run_id = name
    run = client.run(run_id) if run_id is not None else _latest(client, name or "", follow)
    if follow and not run.finished and not client.processes():
        output.remark("warning", wording.nobody_runs(run.schedule))
    printed: dict[int, int] = {}
    while True:
        attempts = client.attempts(run.id)
        for attempt in attempts:
            if attempt.number not in printed and len(attempts) > 1:
                output.remark("attempt", f"{attempt.number}, {wording.circumstances(attempt)}")
            news, printed[attempt.number] = _news(attempt.output, printed.get(attempt.number, 0))
            click.echo(wording.printable(news), nl=False)
        if run.finished or not follow:
            break
        time.sleep(_POLL)
        run = client.run(run.id)
    has_output, subject = any(printed.values()), f"run {run.id} of {run.schedule}"
    if run.state == "succeeded" and has_output:
        return
    if run.error:
        output.remark(run.state, f"{subject}: {wording.reason(run)}")
    else:
        output.remark(run.state, subject if has_output else f"{subject}; it has no output")


def _latest(client: Client, name: str, follow: bool) -> Run:
    """A running one, else one that waits if it is to be followed, else the last to start."""
    if running := client.history(name, state="running", limit=1):
        return running[0]
    recent = client.history(
        name, state=["pending", "succeeded", "failed", "cancelled", "skipped"], limit=100
    )
    waiting = [run for run in recent if follow and not run.finished]
    started = [(run.started_at, run.id, run) for run in recent if run.started_at]
    if not (waiting or started):
        raise click.ClickException(f"no run of {name!r} has started yet")
    return waiting[-1] if waiting else max(started)[2]


def _news(text: str, seen: int) -> tuple[str, int]:
    """What follows the first `seen` bytes that were written, and how many have been written now."""
    cut = _CUT.search(text, 1_000)
    head = (text[: cut.start()] if cut else text).encode()
    news = head[seen:].decode(errors="ignore")
    if cut is None:
        return news, len(head)
    tail, tail_starts = text[cut.end() :].encode(), len(head) + int(cut[1].replace(",", ""))
    if (lost := tail_starts - max(seen, len(head))) > 0:
        news += f"\n[… {wording.counted(lost, 'byte')} cut …]\n"
    news += tail[max(seen - tail_starts, 0) :].decode(errors="ignore")
    return news, tail_starts + len(tail)
