"""The example site, under real Django."""

import os

import psycopg
import pytest

import zenzip
from support import eventually
from zenzip import Client


def test_nothing_starts_under_migrate_tests_or_check(site, tmp_path):
    (tmp_path / "shop/tests.py").write_text(
        "import threading\nfrom django.test import TestCase\n"
        "class Quiet(TestCase):\n    def test_it(self): assert threading.active_count() == 1"
    )
    assert site("migrate").wait() == 0
    tests = site("test")
    assert tests.wait() == 0 and "Ran 1 test" in tests.stderr
    check = site("zenzip", "check")
    assert check.wait() == 0
    assert check.said("shop.cron:clear-sessions") == [
        ["At", "04:00", "every", "day", "(America/Chicago)"]
    ]
    site.done("makemigrations", "--check", "--dry-run")
    site.done("dumpdata", "--all")
    assert not (tmp_path / "zenzip.db").exists()


def test_the_command_runs_each_apps_jobs_with_the_orm(site, tmp_path):
    site("migrate").wait()
    more = """
cron["apart"] = {"cron": "@yearly", "run": clear_sessions, "isolation": "process"}
def setup(app):
    app.handler("count", count_sessions)
"""
    worker = site("zenzip", cron=more)
    with Client(tmp_path / "zenzip.db") as client:
        client.add("added", "@yearly", handler="count")
        eventually(lambda: len(client.status()) == 4)
        runs = [client.trigger(status.name) for status in client.status()]
        assert [(run.wait(20).state, run.wait().error) for run in runs] == [("succeeded", None)] * 4
        assert worker.stop() == 0
        assert worker.said("0") == [["sessions"]] * 2

        client.trigger("shop.cron:count-sessions")
        tick = site("zenzip", "tick")
        assert tick.wait() == 0 and "succeeded" in tick.lines[-1]


@pytest.mark.parametrize("job", ["clear-sessions", "count-sessions"])
def test_a_connection_that_went_stale_between_runs_is_replaced(
    site, tmp_path, postgres_server, job
):
    server = psycopg.conninfo.conninfo_to_dict(postgres_server)
    with psycopg.connect(postgres_server, autocommit=True) as admin:
        admin.execute("DROP DATABASE IF EXISTS zenzip_django WITH (FORCE)")
        admin.execute("CREATE DATABASE zenzip_django")
        database = {key.upper(): value for key, value in server.items()}
        database |= {"ENGINE": "django.db.backends.postgresql", "NAME": "zenzip_django"}
        settings = f"DATABASES = {{'default': {database}}}\nZENZIP = {{'threads': 1}}"
        assert site("migrate", settings=settings).wait() == 0
        site("zenzip")
        with Client(tmp_path / "zenzip.db") as client:
            eventually(client.status)
            for _ in range(2):
                run = client.trigger(f"shop.cron:{job}")
                assert run.wait(20).state == "succeeded"
                admin.execute(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                    "WHERE datname = 'zenzip_django'"
                )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"settings": "ZENZIP = {'STROE': 'x'}"}, "unknown setting 'STROE'"),
        ({"cron": "cron['bad'] = {'every': 'day'}"}, "CommandError: schedule 'shop.cron:bad'"),
    ],
)
def test_a_mistake_stops_the_command_with_its_cause(site, change, cause):
    worker = site("zenzip", **change)
    assert worker.wait() == 1
    assert cause in worker.stderr and "Traceback" not in worker.stderr


def test_the_command_offers_the_other_commands(site):
    site.done("zenzip", "tick")
    site.done("zenzip", "pause", "newsletter", "--settings", "mysite.settings")
    assert '"paused": true' in "".join(site.done("zenzip", "status", "newsletter", "--json").lines)
    assert site.done("zenzip", "help").said("backfill")
    unknown = site("zenzip", "trigger", "missing")
    assert unknown.wait() == 1 and "no schedule named 'missing'" in unknown.stderr


ISOLATION = """
from django.test import SimpleTestCase, override_settings

import os

EARLY, PIDS = get_client(), []

class Isolation(TestCase):
    @classmethod
    def setUpTestData(cls):
        EARLY.add("shared", "@daily", handler="digest")

    def test_one(self):
        EARLY.add(self.id(), "@daily", handler="digest")
        assert {it.name for it in get_client().status()} == {"shared", self.id()}

    test_other = test_one

def note_process():
    PIDS.append(os.getpid())

class Isolated(SimpleTestCase):
    def test_it_stays_where_the_test_database_is(self):
        with get_app().testing() as clock:
            get_app().handler("note", note_process)
            EARLY.enqueue("note", isolation="process")
            clock.advance(1)
        assert PIDS == [os.getpid()]

class Overriding(SimpleTestCase):
    def test_it(self):
        with override_settings(ZENZIP={"STORE": "chosen.db", "TIMEZONE": "Japan"}):
            EARLY.add("x", "@daily", handler="digest")
            assert EARLY.status("x").timezone == "Japan" and get_app().store.endswith("chosen.db")
        with override_settings(ZENZIP={"THREADS": 1}):
            assert EARLY.status() == []
"""


@pytest.mark.parametrize("runner", ["django", "pytest"])
@pytest.mark.parametrize("shares_database", [False, True])
def test_the_sites_tests_never_reach_the_real_store(
    site, tmp_path, launch, request, runner, shares_database
):
    database = shares_database and request.getfixturevalue("database")
    functions = "".join(
        f"def test_{name}():\n    EARLY.enqueue('h')\n    assert len(EARLY.history()) == 1\n"
        for name in "ab"
    )
    with open(tmp_path / "shop/tests.py", "a") as file:
        file.write(ISOLATION + functions)
    if runner == "django":
        assert "Ran 7 tests" in site.done("test").stderr
    else:
        tests = launch.python("-m", "pytest", "--ds=mysite.settings", "shop/tests.py", env=site.env)
        assert tests.wait(90) == 0 and " 9 passed" in tests.lines[-1], tests.lines
    assert [file.name for file in tmp_path.glob("*.db")] == ["chosen.db"]
    if database:
        with psycopg.connect(database) as real:
            assert real.execute("SELECT to_regnamespace('zenzip')").fetchone() == (None,)


ATOMIC = """
from contextlib import suppress
from django.db import transaction
from zenzip.django import get_client

def add(name):
    get_client().add(name, "@daily", handler="digest")

add("outside")
with transaction.atomic():
    add("kept")
    with suppress(ZeroDivisionError), transaction.atomic():
        add("undone")
        1 / 0
    print("inside", *(it.name for it in get_client().status()))
"""


def test_calls_inside_atomic_join_the_sites_transaction(site, database):
    assert site.done("shell", "-c", ATOMIC).said("inside") == [["outside"]]
    with Client(database) as client:
        assert [status.name for status in client.status()] == ["kept", "outside"]


TASKS = """
from django.tasks import task

@task
def add(a, b=0):
    return a + b

@task(takes_context=True)
async def fail(context):
    raise KeyError(context.attempt)
"""
USE = """
from datetime import timedelta
from django.db import transaction
from django.utils import timezone
from shop.tasks import add, fail
from zenzip.django import get_client

with transaction.atomic():
    add.enqueue(0)
    transaction.set_rollback(True)
soon = timezone.now() + timedelta(seconds=1)
results = [add.using(run_after=soon).enqueue(1, b=2), fail.enqueue()]
get_client().enqueue("os.getpid")
for result in results:
    get_client().run(result.id).wait(30)
    result.refresh()
added, failed = results
print("added", added.status, added.return_value, added.started_at >= soon)
error = failed.errors[0]
print("failed", failed.status, error.exception_class.__name__, error.traceback[-1])
print("runs", *(run.state for run in get_client().history() if run.cause == "enqueued"))
"""


def test_one_worker_runs_django_tasks_and_only_those_that_the_site_defines(
    site, tmp_path, database
):
    site.python = os.environ.get("ZENZIP_TEST_DJANGO_6") or pytest.skip(
        "it needs Django 6, which `.ci/run` sets up"
    )
    site.env["PYTHONPATH"] = os.path.dirname(zenzip.__path__[0])
    (tmp_path / "shop/tasks.py").write_text(TASKS)
    site.done("migrate")
    worker, user = site("zenzip"), site.done("shell", "-c", USE)
    assert user.said("added") == [["SUCCESSFUL", "3", "True"]]
    assert user.said("failed") == [["FAILED", "KeyError", "1"]]
    assert user.said("runs") == [["pending", "failed", "succeeded"]]
    assert worker.said("newsletter") and worker.stop() == 0
    assert "Ran 3 tests" in site.done("test").stderr
