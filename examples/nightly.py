"""A data box: one long job a night, in a process of its own.

zenzip run nightly:app
zenzip backfill export 2026-12-01 2027-01-01 --wait
"""

import logging
from datetime import timedelta
from pathlib import Path

import zenzip

log = logging.getLogger("nightly")
app = zenzip.App(timezone="Europe/Berlin", limits={"heavy": 2})


@app.schedule(
    "export",
    cron="0 2 * * *",
    isolation="process",
    timeout="4h",
    retries=2,
    catchup="all",
    overlap="queue",
    group="heavy",
)
def export(tick: zenzip.Tick) -> None:
    # The day comes from the tick, not the clock, so that a catch-up or a backfill gets it right.
    day = tick.scheduled_at.date() - timedelta(days=1)
    # A run may be repeated, so its result appears whole or not at all.
    draft = Path(f"export-{day}.tmp")
    draft.write_text(f"day\n{day}\n")
    draft.replace(draft.with_suffix(".csv"))
    log.info("exported %s", day)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    app.run_forever()
