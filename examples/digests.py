"""A FastAPI service that sends each customer a digest at their own hour, in their own zone.

uvicorn digests:api
"""

import logging

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

import zenzip

log = logging.getLogger("digests")
scheduler = zenzip.App(limits={"mail": 4})
api = FastAPI(lifespan=scheduler.lifespan)


@scheduler.handler("digest")
async def send_digest(tick: zenzip.Tick) -> None:
    log.info("digest for customer %s, %s", tick.args["customer"], tick.scheduled_at.date())


class Preference(BaseModel):
    hour: int
    timezone: str


@api.put("/customers/{customer}/digest")
def subscribe(customer: int, preference: Preference) -> dict[str, object]:
    name = f"digest:{customer}"
    try:
        scheduler.add(
            name,
            {"every": "day", "at": {"hour": preference.hour}},
            handler="digest",
            timezone=preference.timezone,
            args={"customer": customer},
            group="mail",
            catchup="run_once",
            retries=5,
        )
    except zenzip.InvalidScheduleError as error:
        raise HTTPException(422, str(error)) from None
    return {"next": scheduler.status(name).next_fire}


@api.delete("/customers/{customer}/digest", status_code=204)
def unsubscribe(customer: int) -> None:
    try:
        scheduler.remove(f"digest:{customer}")
    except zenzip.UnknownScheduleError:
        raise HTTPException(404) from None


@api.get("/digests")
def digests(after: str | None = None) -> dict[str, str]:
    page = scheduler.status(prefix="digest:", after=after, limit=100)
    return {status.name: status.description for status in page}
