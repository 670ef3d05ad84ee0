"""Each scheduler behind one small interface, configured at its best. None drops a run."""

import asyncio
import threading
import time
from array import array
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Protocol

# When each handler call happened.
calls = array("d")


def hit() -> None:
    calls.append(time.time())


async def async_hit() -> None:
    calls.append(time.time())


class Contender(Protocol):
    def start(self, crons: Iterable[str]) -> None:
        """Declares one schedule for each six-field expression, and starts."""


class Zenzip:
    def __init__(self, store: str, handler: Callable[[], object] = hit) -> None:
        import zenzip

        self.app, self.handler = zenzip.App(store), handler

    def start(self, crons: Iterable[str]) -> None:
        for number, cron in enumerate(crons):
            self.app.schedule(f"job-{number}", cron, self.handler)
        self.app.start()


class APScheduler:
    def __init__(self, store: str | None) -> None:
        from apscheduler.schedulers.background import BackgroundScheduler
        from apscheduler.triggers.cron import CronTrigger

        defaults = {"misfire_grace_time": None, "coalesce": False, "max_instances": 100}
        self.scheduler = BackgroundScheduler(timezone="UTC", job_defaults=defaults)
        self.trigger = CronTrigger
        if store is not None:
            from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore

            self.scheduler.add_jobstore(SQLAlchemyJobStore(engine=self._engine(store)))

    @staticmethod
    def _engine(store: str) -> Any:
        from sqlalchemy import create_engine, event

        if "://" in store:
            return create_engine(store.replace("postgresql:", "postgresql+psycopg:"))
        engine = create_engine(f"sqlite:///{store}")
        tuning = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"
        event.listen(engine, "connect", lambda connection, _: connection.executescript(tuning))
        return engine

    def start(self, crons: Iterable[str]) -> None:
        for number, cron in enumerate(crons):
            names = ("second", "minute", "hour", "day", "month")
            trigger = self.trigger(**dict(zip(names, cron.split(), strict=False)), timezone="UTC")
            self.scheduler.add_job(hit, trigger, id=f"job-{number}", replace_existing=True)
        self.scheduler.start()


class Honker:
    """Its scheduler, and one worker that claims and acknowledges in batches."""

    def __init__(self, store: str) -> None:
        import honker

        self.honker, self.store = honker, store

    def start(self, crons: Iterable[str]) -> None:
        self.db = self.honker.open(self.store)
        self.queue, self.scheduler = self.db.queue("bench"), self.honker.Scheduler(self.db)
        for number, cron in enumerate(crons):
            self.scheduler.add(
                name=f"job-{number}", queue="bench", schedule=self.honker.crontab(cron)
            )
        threading.Thread(target=asyncio.run, args=[self.scheduler.run()], daemon=True).start()
        threading.Thread(target=asyncio.run, args=[self._work()], daemon=True).start()

    async def _work(self) -> None:
        updates = self.db.update_events()
        while True:
            while jobs := self.queue.claim_batch("worker", 1_000):
                for _ in jobs:
                    hit()
                self.queue.ack_batch([job.id for job in jobs], "worker")
            with suppress(TimeoutError):
                await asyncio.wait_for(anext(updates), 5)


class Dbos:
    def __init__(self, store: str) -> None:
        from dbos import DBOS

        settings = {"name": "bench", "system_database_url": store, "log_level": "ERROR"}
        DBOS(config={**settings, "scheduler_polling_interval_sec": 1})
        self.dbos = DBOS

    def start(self, crons: Iterable[str]) -> None:
        @self.dbos.workflow()
        def job(scheduled: object, context: object) -> None:
            hit()

        self.dbos.launch()
        self.dbos.apply_schedules(
            [
                {"schedule_name": f"job-{number}", "workflow_fn": job, "schedule": cron}
                for number, cron in enumerate(crons)
            ]
        )


CONTENDERS: dict[str, Callable[[str], Contender]] = {
    "zenzip": Zenzip,
    "zenzip, async": lambda store: Zenzip(store, async_hit),
    "honker": Honker,
    "APScheduler, memory": lambda store: APScheduler(None),
    "APScheduler, SQL": APScheduler,
    "DBOS": Dbos,
}
