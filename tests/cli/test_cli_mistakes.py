"""A mistake at the command line is one line, shows no password, and creates nothing."""

import pytest

import zenzip
from support.cli import complaint
from support.cluster import PASSWORD


@pytest.mark.parametrize(
    "command",
    [
        "status --json",
        "history",
        "health",
        "processes",
        "trigger job",
        "pause job",
        "resume job",
        "cancel 3",
        "backfill job 2020-01-01 now",
        "prune",
        "backup copy.db",
        "copy copy.db",
        "dashboard --port 0",
    ],
)
def test_a_mistyped_store_is_an_error_and_creates_nothing(command, tmp_path):
    assert "typo.db" in complaint(*command.split(), "--store", "typo.db", cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["stauts"], "stauts"),
        (["status", "nope"], "nope"),
        (["status", "--limit", "-1"], "--limit"),
        (["history", "--state", "broken"], "succeeded"),
        (["cancel", "x"], "no run"),
        (["prune", "--older-than", "soon"], "duration"),
        (["trigger", "job", "--timeout", "soon"], "--timeout"),
        (["backfill", "job"], "one start and one end"),
        (["backfill", "job", "2020-01-01", "2020-01-01"], "that day alone"),
        (["pause"], "--all"),
        (["pause", "job", "--until", "2020-01-01"], "has passed"),
        (["logs", "job"], "has started"),
        (["show", "7"], "no run"),
        (["history", "--since", "1h", "--until", "2h"], "later than"),
        (["backfill", "job", "last week", "now"], "not a time"),
        (["backfill", "job", "now", "2020-01-01"], "before"),
        (["next", "61 * * * *"], "61"),
        (["next", "@daily", "--timezone", "Europe/Berln"], "Europe/Berlin"),
        (["next", "@daily", "--after", "0001-01-01T00:00+10:00"], "after"),
        (["next", "@daily", "--after", "9999-12-31T23:59-10:00"], "after"),
    ],
)
def test_a_mistake_is_one_line(arguments, hint, sqlite_store):
    with zenzip.Client(sqlite_store) as client:
        client.add("job", "@daily", handler="work")
    assert hint in complaint(*arguments, env={"ZENZIP_STORE": sqlite_store})


@pytest.mark.parametrize(
    "command",
    ["{}", "status {}", "health {}", "status --stor={}", "status -n {}", "run {}", "backup {}"],
)
def test_a_misplaced_store_does_not_show_its_password(command, sqlite_store):
    zenzip.Client(sqlite_store).processes()
    for url in ["postgresql://me:hunter2@db/jobs", "postgresql://db/jobs?password=hunter2"]:
        line = complaint(*command.format(url).split(), env={"ZENZIP_STORE": sqlite_store})
        assert "hunter2" not in line


def test_a_refused_password_is_not_shown(postgres_store):
    assert "hunter2" not in complaint("status", "-s", postgres_store.replace(PASSWORD, "hunter2"))
