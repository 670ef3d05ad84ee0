"""What a message says, how each service gets it, and the `notify` command."""

import logging
import shlex
import traceback

import pytest
from apprise.plugins.slack import NotifySlack

from support import at, free_port
from support.cli import cli, complaint
from zenzip import InvalidScheduleError, Run
from zenzip._alerts.message import Digest, Notice, compose
from zenzip._alerts.notifier import DeliveryError, Notifier

SECRET = "s3cr3tT0ken"
MARKUP = "<!channel> <@U1> @everyone <b>bold</b> <https://example.com|here>"


def digest(name="etl", kind="run:failed", **changes):
    tick = at("2027-01-04T04:00")
    fields = dict(id=7, schedule=name, state="failed", scheduled_at=tick, started_at=tick)
    fields |= dict(finished_at=tick, attempt=1, cause="timer", error="OSError: full", count=1)
    run = Run(**fields | changes, args={}, key="k", result=None)
    return Digest([Notice(kind, name, run, False)], [], {kind: 1})


def send(notifier, what=None, delivery=1, output=""):
    notifier.send(what or digest(), delivery=delivery, store="jobs.db", output_of=lambda _: output)


@pytest.mark.parametrize(
    ("name", "cause", "words"),
    [
        ("it's $(x)", "timer", ["status", "it's $(x)", "--store", "my jobs.db"]),
        ("-x", "timer", ["status", "--store", "my jobs.db", "--", "-x"]),
        ("mail", "enqueued", ["history", "mail", "--store", "my jobs.db"]),
    ],
)
def test_the_command_can_be_pasted_into_a_shell(name, cause, words):
    body = compose(digest(name, cause=cause), "my jobs.db", lambda _: "").body
    assert shlex.split(body.partition("Look further: ")[2]) == ["zenzip", *words]


def test_missed_ticks_are_counted():
    missed = digest(kind="run:missed", state="missed", count=12, error="nothing was running")
    message = compose(missed, "jobs.db", lambda _: "")
    assert message.title == "zenzip: schedule 'etl' missed 12 ticks"
    assert "Reason: nothing was running" in message.body


def test_long_and_odd_text_is_cut_and_still_sent(web):
    output = "".join(f"line {n}\n" for n in range(10_000)) + "\x1b[2J \udcff"
    send(Notifier(f"json://{web.host}"), digest(error="x\n" + "y" * 10**6), output=output)
    body = web.received[0].json["message"]
    assert len(body) < 5_000 and body.endswith("line 9999\n\\x1b[2J \\udcff")


@pytest.mark.parametrize("option", ["", "&format=html"])
def test_mail_gets_no_header_or_markup_from_a_job(mailbox, option):
    send(Notifier(mailbox.url + option), digest("é\r\nBcc: x@example.com"), output=MARKUP)
    (mail,) = mailbox.received
    assert mail["Bcc"] is None and "é" in mail["Subject"]
    if option:
        html = mail.get_body(["html"]).get_content()
        assert "&lt;b&gt;bold" in html and "<b>" not in html
    else:
        assert MARKUP in mail.get_body(["plain"]).get_content()


@pytest.mark.parametrize("option", ["", "?format=markdown", "?blocks=yes"])
def test_slack_gets_no_mention_or_link_from_a_job(web, monkeypatch, option):
    monkeypatch.setattr(NotifySlack, "webhook_url", f"http://{web.host}")
    send(Notifier(f"slack://T1/B2/{SECRET}{option}"), digest("<!here>"), output=MARKUP)
    sent = web.received[0].body.decode()
    assert "&lt;b&gt;bold" in sent
    assert "<" not in sent and "@everyone" not in sent


def test_other_chats_get_no_mention(web):
    send(Notifier(f"mmost://{web.host}/{SECRET}"), output="@channel, ask ops@example.com")
    assert web.received[0].json["text"].endswith("@\u200bchannel, ask ops@example.com")


def test_a_retry_goes_only_where_it_failed(new_web):
    good, bad = new_web(), new_web()
    bad.statuses = [503]
    notifier = Notifier(f"json://{bad.host}, json://{good.host}")
    with pytest.raises(DeliveryError, match=r"^could not notify URL 1 \(json://\): HTTP 503$"):
        send(notifier)
    send(notifier, delivery=2)
    send(notifier)
    assert (len(bad.received), len(good.received)) == (3, 2)


def test_errors_and_logs_hold_no_secret(web, caplog):
    caplog.set_level(1)
    web.status = 403
    dead = f"user:{SECRET}@127.0.0.1:{free_port()}"
    urls = [f"json://{web.host}/{SECRET}", f"json://{dead}/{SECRET}", f"nosuch://{SECRET}", SECRET]
    notifier = Notifier([*urls, f"mailto://{dead}?from=a@example.com"])
    with pytest.raises(InvalidScheduleError, match=r"URL 3 \(nosuch://\), URL 4 \(no ") as refused:
        notifier.check()
    with pytest.raises(DeliveryError, match=r"403.*ConnectionError.*URL 5 \(mailto") as failed:
        send(notifier)
    logging.getLogger("urllib3").debug("the program's own")
    errors = [*traceback.format_exception(refused.value), *traceback.format_exception(failed.value)]
    assert SECRET not in "".join([*errors, repr(notifier)])
    assert caplog.messages == ["the program's own"]


def test_apprise_is_needed_only_with_a_url(launch):
    program = launch("""
        sys.modules["apprise"] = None
        zenzip.App(":memory:").check()
        say("heavy", *{"urllib.request", "http.client"} & sys.modules.keys())
        zenzip.App(":memory:", notify="json://127.0.0.1").check()
    """)
    assert program.wait() == 1 and program.said("heavy") == [[]]
    assert program.stderr.endswith("pip install 'zenzip[notify]'")


def test_the_command_says_which_urls_failed(web):
    web.statuses = [200, 404]
    result = cli("notify", *[f"json://{web.host}/{SECRET}"] * 2, f"hooks/{SECRET}")
    assert (result.returncode, result.stdout) == (1, "Sent to URL 1 (json://).\n")
    assert result.stderr.splitlines() == [
        "error: could not notify URL 2 (json://): HTTP 404",
        "error: could not notify URL 3 (no scheme): Apprise cannot use it",
    ]


def test_the_command_finds_urls_in_the_environment_or_an_app(web, tmp_path):
    assert "there is no URL" in complaint("notify", env={"ZENZIP_NOTIFY": ""})
    assert cli("notify", env={"ZENZIP_NOTIFY": f"json://{web.host}/env"}).returncode == 0
    source = f"import zenzip\napp = zenzip.App(notify='json://{web.host}/app')"
    (tmp_path / "jobs.py").write_text(source)
    assert cli("notify", "jobs:app", cwd=tmp_path).returncode == 0
    assert [it.path for it in web.received] == ["/env", "/app"]


@pytest.mark.parametrize("url", [f"slack://T1/B2/{SECRET}", f"https://127.0.0.1/a?b={SECRET}"])
@pytest.mark.parametrize("before", [[], ["check"], ["health"], ["history", "--state"]])
def test_a_url_given_as_the_wrong_argument_is_masked(before, url):
    line = complaint(*before, url)
    assert "://***" in line and SECRET not in line
