"""The programs in examples/, and every Python block of the manual."""

import importlib
import json
import logging
import os
import re
import sys
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
from fastapi.testclient import TestClient

from support import at, eventually
from zenzip import Client

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def test_the_demo_carries_on_after_a_restart(launch):
    first = launch.python(EXAMPLES / "demo.py")
    first.expect("heartbeat")
    first.expect("tokyo")
    assert first.stop() == 0
    second = launch.python(EXAMPLES / "demo.py")
    # A tick may fire just as it starts.
    earlier = len(first.said("heartbeat"))
    assert int(second.expect("heartbeat:")[2]) - earlier in (0, 1)
    second.expect("heartbeat")


def test_the_shop(launch):
    program = launch.python(EXAMPLES / "shop.py")
    assert program.wait() == 0
    # Handlers that print at once can share a line.
    text = "".join(program.lines)
    assert [text.count(words) for words in ("removing", "fetching", "it is")] == [1, 96, 1]


def test_the_digest_service(postgres_server, monkeypatch, caplog):
    name = f"shop_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    monkeypatch.setenv("DATABASE_URL", urlsplit(postgres_server)._replace(path=name).geturl())
    monkeypatch.syspath_prepend(EXAMPLES)
    caplog.set_level(logging.INFO, "digests")
    digests = importlib.import_module("digests")
    with TestClient(digests.api) as web:
        refusal = web.post("/customers", json={"email": "b@example.org", "timezone": "Tokio"})
        assert refusal.status_code == 422 and "Asia/Tokyo" in refusal.text
        signup = {"email": "a@example.org", "timezone": "Asia/Tokyo"}
        path = f"/customers/{web.post('/customers', json=signup).json()['id']}"
        [welcome] = digests.scheduler.history("mail")
        assert welcome.wait(10).state == "succeeded"
        assert "sending the welcome to a@example.org" in caplog.text

        assert web.patch(f"{path}/digest", json={"at": "07:30"}).status_code == 204
        assert web.get(f"{path}/digest").json()["next"].endswith("T07:30:00+09:00")
        assert [web.delete(path).status_code, web.get(f"{path}/digest").status_code] == [204, 404]


def test_the_data_box(launch, tmp_path):
    program = launch.python(EXAMPLES / "nightly.py")
    with Client(tmp_path / "zenzip.db") as client:
        eventually(client.status)
        assert client.backfill("export", at("2026-03-28"), at("2026-03-31")) == 3
        assert {run.wait(30).state for run in client.history()} == {"succeeded"}
    assert sorted(path.name for path in tmp_path.glob("*.csv")) == [
        f"export-2026-03-{day}.csv" for day in (27, 28, 29)
    ]
    program.expect_log("exported 2026-03-29")


def test_the_crontab_runs_as_the_dockerfile_and_the_unit_start_it(launch, tmp_path):
    folder = EXAMPLES / "crontab"
    unit = re.search(r"ExecStart=(.*)", (folder / "zenzip-cron.service").read_text())[1].split()
    image = json.loads(re.search(r"^CMD (.*)", (folder / "Dockerfile").read_text(), re.M)[1])
    here = {
        "/etc/zenzip/crontab": folder / "crontab",
        "/var/lib/zenzip/zenzip.db": tmp_path / "unit.db",
        "0.0.0.0:8765": "0",
    }
    for command in (unit, image):
        program = launch.python("-m", "zenzip", *(here.get(word, word) for word in command[1:]))
        eventually(lambda program=program: any(": started on" in it for it in program.lines))
        assert program.stop() == 0


def blocks_of(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "page", [*filter(blocks_of, sorted(ROOT.glob("docs/*.md")))], ids=lambda page: page.name
)
def test_the_manuals_examples_run(launch, page):
    script = launch.folder / "page.py"
    script.write_text("\n".join(blocks_of(page)), encoding="utf-8")
    program = launch.python(script, env=os.environ | {"PYTHONPATH": str(EXAMPLES)})
    assert program.wait(60) == 0, program.stderr


def test_the_readmes_first_example_runs(launch, tmp_path):
    """`.ci/run` points this at a clean environment that has only the wheel."""
    (tmp_path / "first.py").write_text(blocks_of(ROOT / "README.md")[0])
    python = os.environ.get("ZENZIP_TEST_PYTHON", sys.executable)
    program = launch.command([python, "-u", "first.py"])
    program.expect("ping")
    assert (program.stop(), program.stderr) == (0, "")
