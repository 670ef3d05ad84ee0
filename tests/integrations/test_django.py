"""The example site, under real Django."""

import shutil
from pathlib import Path

import psycopg
import pytest

from support import eventually
from zenzip import Client

EXAMPLE = Path(__file__).parents[2] / "examples" / "django_site"


@pytest.fixture
def site(tmp_path, launch):
    """Runs `manage.py` in a copy of the example, after appending to its files."""
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)

    def manage(*words, settings="", cron=""):
        for name, more in [("mysite/settings.py", settings), ("shop/cron.py", cron)]:
            with open(tmp_path / name, "a") as file:
                file.write(more + "\n")
        return launch.python("manage.py", *words)

    return manage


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
    assert "shop.cron:clear-sessions: At 04:00 every day (America/Chicago)" in check.lines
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
        assert (tick.wait(), tick.lines[-1]) == (0, "shop.cron:count-sessions: succeeded")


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
