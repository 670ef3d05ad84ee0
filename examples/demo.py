"""Run it, stop it with Ctrl-C, and run it again: it carries on from its SQLite file."""

import logging
import os
from datetime import UTC, datetime

import zenzip

logging.basicConfig(format="%(levelname)s %(message)s")
app = zenzip.App(os.environ.get("ZENZIP_STORE", "demo.db"))


def show(tick: zenzip.Tick) -> None:
    late = (datetime.now(UTC) - tick.scheduled_at).total_seconds() * 1000
    when = f"{tick.scheduled_at:%H:%M:%S %Z}"
    # One write, so that two handlers never share a line.
    print(
        f"{tick.schedule:<10} {when:<13} {tick.cause:<8} {late:9.1f} ms late\n", end="", flush=True
    )


app.schedule("heartbeat", {"every": "2s"}, show)
app.schedule("tokyo", "*/5 * * * * *", show, timezone="Asia/Tokyo")


@app.schedule("report", cron="*/10 * * * * *", catchup="run_once")
async def report(tick: zenzip.Tick) -> None:
    show(tick)


if __name__ == "__main__":
    app.start()
    print(f"Store: {app.store}")
    for status in app.status():
        earlier = len(app.history(status.name, state="succeeded", limit=None))
        print(f"  {status.name}: {status.description}; {earlier} earlier runs on record")
    print("Press Ctrl-C, wait a little, and start it again.\n", flush=True)
    app.run_forever()
