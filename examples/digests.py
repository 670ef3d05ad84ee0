"""A FastAPI service that welcomes each customer, and sends a digest at their own hour.

    DATABASE_URL=postgresql://localhost/shop uvicorn digests:api

A customer and their jobs are saved in one transaction, so neither exists without the other.
"""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import time
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy import make_url
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import zenzip

URL = os.environ["DATABASE_URL"]

log = logging.getLogger("digests")
scheduler = zenzip.App(URL, limits={"mail": 4})
engine = create_async_engine(make_url(URL).set(drivername="postgresql+psycopg"))
sessions = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customer"
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str]


@scheduler.handler("mail")
async def send_mail(tick: zenzip.Tick) -> None:
    async with sessions() as session:
        customer = await session.get(Customer, tick.args["customer"])
    if customer is None:
        raise zenzip.Skip("the customer has left")
    log.info("sending the %s to %s", tick.args["kind"], customer.email)


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with scheduler:
        yield
    await engine.dispose()


async def open_session() -> AsyncIterator[AsyncSession]:
    async with sessions() as session:
        yield session


api = FastAPI(lifespan=lifespan)
Session = Annotated[AsyncSession, Depends(open_session)]


@api.exception_handler(zenzip.InvalidScheduleError)
@api.exception_handler(zenzip.UnknownScheduleError)
def refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, LookupError) else 422)


class Preference(BaseModel):
    at: time | None = None
    timezone: str | None = None


class Signup(Preference):
    email: str


@api.post("/customers", status_code=201)
async def sign_up(signup: Signup, session: Session) -> dict[str, int]:
    session.add(customer := Customer(email=signup.email))
    await session.flush()
    welcome = {"customer": customer.id, "kind": "welcome"}
    await scheduler.aio.enqueue("mail", args=welcome, group="mail", retries=5, connection=session)
    await scheduler.aio.add(
        f"digest:{customer.id}",
        {"every": "day", "at": signup.at or "08:00", "timezone": signup.timezone},
        handler="mail",
        args={"customer": customer.id, "kind": "digest"},
        group="mail",
        catchup="run_once",
        connection=session,
    )
    await session.commit()
    return {"id": customer.id}


@api.get("/customers/{customer}/digest")
async def preference(customer: int) -> dict[str, object]:
    status = await scheduler.aio.status(f"digest:{customer}")
    return {"at": status.options["at"], "timezone": status.timezone, "next": status.next_fire}


@api.patch("/customers/{customer}/digest", status_code=204)
async def change(customer: int, preference: Preference) -> None:
    await scheduler.aio.update(f"digest:{customer}", preference.model_dump(exclude_none=True))


@api.delete("/customers/{customer}", status_code=204)
async def leave(customer: int, session: Session) -> None:
    if (found := await session.get(Customer, customer)) is None:
        raise HTTPException(404)
    await session.delete(found)
    await scheduler.aio.remove(f"digest:{customer}", connection=session)
    await session.commit()
