"""What a crontab means, as `zenzip cron --check --json` and `include_crontab` read it."""

import json
import random
import sys

import pytest

from support.cli import cli
from zenzip import App, InvalidScheduleError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="crontabs need a POSIX system")


@pytest.fixture
def check(tmp_path):
    def check(text, *options, **environment):
        (tmp_path / "tab").write_bytes(text if isinstance(text, bytes) else text.encode())
        result = cli("cron", "tab", "--check", "--json", *options, cwd=tmp_path, env=environment)
        assert result.returncode == 0, result.stderr
        check.remarks = result.stderr
        assert [file.name for file in tmp_path.iterdir()] == ["tab"]
        return json.loads(result.stdout)

    return check


@pytest.fixture
def declared(tmp_path):
    def declared(text, **options):
        (tmp_path / "tab").write_text(text, errors="surrogateescape")
        app = App(":memory:", timezone="UTC")
        app.include_crontab(tmp_path / "tab", **options)
        return app.check()

    return declared


FILE = """\
# m h dom mon dow command
A = "a b "
0 3 * * mon-fri /usr/bin/backup --all # not a comment
CRON_TZ=Asia/Tokyo
A='$HOME'
# zenzip: name=report timeout=2h retries=3
@daily mail -s \\%d joe%Dear Joe,%100\\% done
@reboot warm
"""


def test_each_line_is_read_with_the_settings_above_it(check):
    backup, report, warm = check(FILE, TZ="America/Lima")
    assert backup.pop("next_fire").endswith("T03:00:00-05:00")
    assert backup == {
        "name": backup["name"],
        "line": 3,
        "command": "/usr/bin/backup --all # not a comment",
        "stdin": None,
        "user": None,
        "env": {"A": "a b "},
        "timezone": "America/Lima",
        "description": "At 03:00 on Monday to Friday",
    }
    assert (report["name"], report["timezone"]) == ("report", "Asia/Tokyo")
    assert (report["command"], report["stdin"]) == ("mail -s %d joe", "Dear Joe,\n100% done\n")
    assert report["env"] == {"A": "$HOME", "CRON_TZ": "Asia/Tokyo"}
    assert (warm["description"], warm["next_fire"]) == ("At each start", None)


def test_a_file_means_the_same_however_it_was_saved(check):
    saved = FILE.rstrip().replace("\n", "\r\n").replace("0 3 * *", " 0\t3  *\xa0*").encode()
    assert check(b"\xef\xbb\xbf" + saved.replace(b"dom", b"d\xe9m")) == check(FILE)


def test_supercronic_has_rules_of_its_own(check):
    text = "A=1\n0 0 1 1 * 2099 date +%F\n*/5 * * * * * * b\nA=2\nCRON_TZ=Japan\n"
    yearly, often = check(text, "--dialect", "supercronic")
    assert (yearly["command"], yearly["next_fire"]) == ("date +%F", "2099-01-01T00:00:00+09:00")
    assert (yearly["env"]["A"], often["description"]) == ("2", "Every 5 seconds")


def test_what_cron_runs_but_schedule_refuses_is_pointed_out(check):
    jobs = check(
        "*/90 * * * * a\n0 0 31 2 * b\n0 9 */100,1-7 * MON c\n0 0 * * * d\n@daily e 90% /\n"
    )
    assert [job["description"] for job in jobs][:3] == [
        "Every hour",
        "Only when asked",
        "At 09:00 on the 1st to the 7th of the month, if it is Monday",
    ]
    assert [line.split(":")[2] for line in check.remarks.splitlines()] == ["1", "2", "3", "5"]


def test_a_random_field_is_the_same_in_every_process_and_differs_between_jobs(check):
    text = "".join(f"10~30 ~ * * * job {number}\n" for number in range(20))
    times = [job["description"] for job in check(text)]
    assert times == [job["description"] for job in check(text)]
    assert len(set(times)) > 10 and all(10 <= int(time[6:8]) <= 30 for time in times)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 0 9 * * * hunter2", "six time fields"),
        ("0 0 9 * * MON-FRI hunter2", "six time fields"),
        ("0 0 9 * * mon run hunter2", "six time fields"),
        ("0 0 * * * tar cf $(date +%F) hunter2", r"write \%"),
        ("0 0 * * * date +%F hunter2", r"write \%"),
        ("0 0 * * * mysql -p'hunter2%x'", r"write \%"),
        ("0 0 * * * curl http://x/hunter2%20b", r"write \%"),
        ("0 0 * * hunter2 x", "weekday field is missing"),
        ("0 0 * * MON\u2013FRI hunter2", "typographic dash"),
        ("60 0 * * * hunter2", "minute 60 is out of range"),
        ("0 0 * * *", "followed by a command"),
        ("  -phunter2 db", "neither a job"),
        ("export P=hunter2", "remove `export`"),
        ('P="hunter2', "close the quote"),
        ("@often hunter2", "nicknames are"),
        ("# zenzip: name hunter2", "write options as"),
        ("# zenzip: timeot=1h\n@daily hunter2", "did you mean 'timeout'"),
        ("# zenzip: ping=hunter2\n@daily x", "must be an http"),
        ("CRON_TZ=Berlin\n@daily hunter2", "did you mean 'Europe/Berlin'"),
        ("RANDOM_DELAY=soon\n@daily hunter2", "whole number of minutes"),
        ("# zenzip: name=a\n@daily x\n# zenzip: name=a\n@daily hunter2", "'a' is taken"),
    ],
)
def test_a_refusal_has_the_line_and_the_remedy_but_not_the_command(declared, line, cause):
    with pytest.raises(InvalidScheduleError) as refusal:
        declared(f"# first\n{line}\n")
    message = str(refusal.value)
    assert f"tab:{2 + line.count(chr(10))}: " in message
    assert cause in message and "hunter2" not in message


def test_every_error_is_given_at_once(tmp_path):
    (tmp_path / "tab").write_text("61 * * * * a\n@daily fine\nnonsense\n@daily date +%F\n")
    result = cli("cron", "tab", "missing", cwd=tmp_path)
    places = [line.split(": ")[1].rpartition("/")[2] for line in result.stderr.splitlines()]
    assert (result.returncode, places) == (1, ["missing", "tab:1", "tab:3", "tab:4"])


@pytest.mark.parametrize(
    ("command", "stem"),
    [
        ("PGPASSWORD='hunter2 x' /usr/bin/pg_dump shop | gzip", "pg_dump"),
        ("cd /srv/hunter2 && nice -n 19 python3 bin/sync.py hunter2", "sync"),
        ("test -x /usr/sbin/anacron || { cd / && run-parts hunter2; }", "run-parts"),
        ("flock -n /tmp/hunter2 timeout 1h ./backup.sh", "backup"),
        ("P=$(echo a; hunter2) sshpass -p hunter2 ssh", "sshpass"),
        ("2>/dev/null sync hunter2", "sync"),
        ("$hunter2 --now", "job"),
    ],
)
def test_a_generated_name_is_the_programs(declared, command, stem):
    [job] = declared(f"@daily {command}")
    assert job.name[:-7] == stem


def test_names_survive_reordering_and_a_change_of_time(declared):
    def times(text):
        return {job.name: job.description[3:8] for job in declared(text)}

    before = times("0 1 * * * a x\n0 2 * * * a y\n0 3 * * * b\n0 4 * * * b\n")
    after = times("0 4 * * * b\n0 9 * * * a y\n0 3 * * * b\n0 1 * * * a x\n")
    assert after == {name: time.replace("02", "09") for name, time in before.items()}
    assert len(declared("@daily a\n@daily a\n")) == 2


def test_options_go_with_a_job_that_is_commented_out(declared):
    [job] = declared("# zenzip: name=backup\n#0 3 * * * backup\n0 4 * * * other\n")
    assert job.name.startswith("other-")


def test_a_folder_is_read_as_cron_d_is(tmp_path):
    import getpass

    for name in ("b", "a-1", "a.dpkg-old", ".hidden", "b~"):
        (tmp_path / name).write_text(f"@daily {getpass.getuser()} echo {name}\n")
    result = cli("cron", tmp_path, "--system", "--check", "--json")
    jobs = [(job["user"], job["command"]) for job in json.loads(result.stdout)]
    assert jobs == [(getpass.getuser(), "echo a-1"), (getpass.getuser(), "echo b")]
    assert "a.dpkg-old: it is left out" in result.stderr


def test_without_root_a_line_for_another_user_is_refused(launch):
    (launch.folder / "tab").write_text("@daily root true\n")
    script = """
        import zenzip._declaring.crontab.table, encodings.utf_8_sig, pwd
        app, tab = zenzip.App(":memory:", timezone="UTC"), os.open("tab", os.O_RDONLY)
        if os.geteuid() == 0:
            os.seteuid(65534)
        app.include_crontab(f"/dev/fd/{tab}", system=True)
    """
    program = launch(script)
    assert program.wait() == 1
    assert "only root can run a command as 'root'" in program.stderr


@pytest.mark.parametrize("seed", range(4))
def test_no_text_gives_anything_but_jobs_or_a_clear_refusal(declared, seed):
    rng = random.Random(seed)
    pieces = [*"*/-,~%\\'\"=#@ \t\n\r?LW\udce9\u0663", "99999999999999999999", "7", "mon", " * "]
    pieces += ["# zenzip: ", "jitter=1e999", "args={", "CRON_TZ=", "MAILTO=", "root ", "$("]
    outcomes = set()
    for _ in range(400):
        text = list(FILE)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(text))
            text[at : at + rng.randint(0, 2)] = rng.choice(pieces)
        try:
            dialect = rng.choice(["cron", "supercronic"])
            outcomes.add(bool(declared("".join(text), dialect=dialect, system=rng.random() < 0.1)))
        except InvalidScheduleError as error:
            assert all("/tab:" in line for line in str(error).split("\n"))
            outcomes.add("refused")
    assert outcomes >= {True, "refused"}
