import os
import shutil
import uuid

import psycopg
import pytest

import zenzip
from support import at, cluster
from support.programs import Launcher
from zenzip.testing import Clock


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With ZENZIP_TEST_STRICT, as in CI, a test that lacks a program fails instead of skipping."""
    report = yield
    if report.skipped and os.environ.get("ZENZIP_TEST_STRICT"):
        report.outcome, report.longrepr = "failed", f"not allowed to skip: {report.longrepr[2]}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_logreport(report):
    """Some tests log lone surrogates, which a pytest-xdist worker cannot send unescaped."""
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]


@pytest.fixture(scope="session")
def postgres_server():
    with cluster.any_server("fsync = off") as url:
        yield url or pytest.skip(cluster.MISSING)


@pytest.fixture
def postgres_store(postgres_server):
    schema = f"test_{uuid.uuid4().hex}"
    yield cluster.with_options(postgres_server, schema=schema)
    with psycopg.connect(postgres_server, autocommit=True) as connection:
        connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


@pytest.fixture
def sqlite_store(tmp_path):
    return str(tmp_path / "zenzip.db")


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """An empty store of each kind."""
    return request.getfixturevalue(f"{request.param}_store")


@pytest.fixture
def clock():
    """It starts on a Monday, at midnight UTC."""
    return Clock(at("2027-01-04T00:00"))


@pytest.fixture
def apps():
    """Makes apps like `zenzip.App`, and stops them after the test."""
    made = []

    def make(*arguments, **settings):
        made.append(zenzip.App(*arguments, **settings))
        return made[-1]

    yield make
    for app in made:
        app.stop(drain=0)


@pytest.fixture
def new_app(store, clock, apps):
    """Makes apps that share this test's store and clock, as processes or restarts would."""
    return lambda **settings: apps(store, **{"clock": clock, **settings})


@pytest.fixture
def app(new_app):
    return new_app()


@pytest.fixture
def client(store, clock):
    with zenzip.Client(store, clock=clock) as client:
        yield client


@pytest.fixture
def launch(tmp_path):
    launcher = Launcher(tmp_path)
    yield launcher
    launcher.end_all()


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    path = shutil.which("chromium") or pytest.skip("Chromium is missing (apt install chromium)")
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=path) as it:
        yield it
