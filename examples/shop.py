"""Module jobs and a time event, with a day played through on the test clock."""

from datetime import UTC, datetime

import zenzip
from zenzip.testing import Clock

clock = Clock(datetime(2027, 1, 4, 12, tzinfo=UTC))
app = zenzip.App(":memory:", timezone="Europe/Berlin", clock=clock)
app.include("shop_jobs", name="shop")


@app.on("cron:day")
def new_day(event: zenzip.TimeEvent) -> None:
    print(f"it is {event.weekday} now")


if __name__ == "__main__":
    with app:
        clock.advance("1d")
        for status in app.status():
            print(f"{status.name}: {status.description}, next at {status.next_fire}")
