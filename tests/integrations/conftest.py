import os
import shutil
import sys
import uuid
from pathlib import Path

import psycopg
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "django_site"


@pytest.fixture
def site(tmp_path, launch):
    """Runs `manage.py` in a copy of the example, after appending to its files."""
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)

    def manage(*words, settings="", cron=""):
        for name, more in [("mysite/settings.py", settings), ("shop/cron.py", cron)]:
            with open(tmp_path / name, "a") as file:
                file.write(more + "\n")
        return launch.command([manage.python, "manage.py", *map(str, words)], env=manage.env)

    def done(*words, **more):
        program = manage(*words, **more)
        assert program.wait(90) == 0, program.stderr
        return program

    manage.python, manage.env, manage.done = sys.executable, dict(os.environ), done
    return manage


@pytest.fixture
def database(site, postgres_server):
    """Puts the site and its store in a new PostgreSQL database, and gives the address."""
    name, server = f"site_{uuid.uuid4().hex}", psycopg.conninfo.conninfo_to_dict(postgres_server)
    site.env |= {f"PG{key.upper()}": it for key, it in server.items() if key != "dbname"}
    site.env["PGDATABASE"] = name
    with psycopg.connect(postgres_server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield psycopg.conninfo.make_conninfo(postgres_server, dbname=name)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
