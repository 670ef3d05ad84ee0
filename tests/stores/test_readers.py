"""Users who may read a store, but not write it."""

import os
import sys
import tempfile
import uuid
from pathlib import Path
from subprocess import PIPE, Popen

import psycopg
import pytest

from support.cli import cli, complaint
from support.sql import server_and_schema
from zenzip import Client

READER = """
import os, zenzip, zenzip.values, zenzip._zones, json, getpass, platform
zenzip.Cron("@daily").next()
os.setuid(65534)
with zenzip.Client(sys.argv[1], read_only=True) as client:
    for line in sys.stdin:
        try:
            counts = len(client.status()), len(client.processes())
            print(line.strip(), *counts, client.health().ok, flush=True)
        except zenzip.StoreError as error:
            print(line.strip(), error, flush=True)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs to become another user")
def test_another_user_looks_at_a_sqlite_file_and_leaves_nothing(apps):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        store = Path(folder, "odd name?#%41.db")
        with Client(store) as client:
            client.add("a", "@daily", handler="h")
        command = [sys.executable, "-c", "import sys\n" + READER, store]
        with Popen(command, stdin=PIPE, stdout=PIPE, text=True, bufsize=1) as reader:

            def look():
                reader.stdin.write("saw\n")
                return reader.stdout.readline().strip()

            assert "must be able to read" in look()
            store.chmod(0o644)
            assert (look(), os.listdir(folder)) == ("saw 1 0 False", [store.name])
            with apps(store) as app:
                app.handler("h", list)
                for count in range(2, 30):
                    app.add(str(count), "@daily", handler="h")
                    assert look() == f"saw {count} 1 True"
            assert (look(), os.listdir(folder)) == ("saw 29 0 False", [store.name])


def test_a_postgres_role_that_may_only_select_can_look(postgres_store):
    with Client(postgres_store) as client:
        client.add("a", "@daily", handler="h")
        run = client.trigger("a")
    (url, schema), role = server_and_schema(postgres_store), f"reader_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as owner:
        owner.execute(
            f"CREATE ROLE {role} LOGIN PASSWORD 'x'; GRANT USAGE ON SCHEMA {schema} TO {role};"
            f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {role}"
        )
    env = {"ZENZIP_STORE": f"{postgres_store}&user={role}&password=x"}
    for words in (
        ["status"],
        ["status", "a"],
        ["health"],
        ["show", run.id],
        ["prune", "--dry-run"],
    ):
        result = cli(*words, env=env)
        assert result.stdout and "error" not in result.stderr
    assert "permission denied" in complaint("pause", "a", env=env)
