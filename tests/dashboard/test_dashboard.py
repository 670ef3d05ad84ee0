"""The dashboard over HTTP: mounted in another app, and on a port of its own."""

import html
import re
import socket
import threading
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import httpx
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import Mount

from support import eventually, states
from support.cli import complaint
from support.cluster import PASSWORD
from support.dashboard import MARKUP, ODD_NAMES, PAGES, fail
from zenzip.dashboard import charts, create_dashboard
from zenzip.testing import Clock


@pytest.fixture
def clock():
    """Pages use real time, so history is made just before now."""
    return Clock(datetime.now(UTC) - timedelta(minutes=150))


@pytest.fixture
def shop(app, clock):
    app.schedule("export", {"every": "1h"}, fail, args={"note": MARKUP})
    app.schedule("report", {"every": "1h"}, lambda: None)
    app.start()
    clock.advance("150m")
    return app


@pytest.fixture
def mount(store):
    """Serves a dashboard under a prefix, and returns an HTTP client for it."""
    with ExitStack() as stack:

        def serve(where=store, access=lambda request: True, **options):
            site = create_dashboard(where, access=access, **options)
            outer = Starlette(routes=[Mount("/ops/jobs", site)])
            server = uvicorn.Server(uvicorn.Config(outer, log_config=None))
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            base = f"http://127.0.0.1:{listener.getsockname()[1]}/ops/jobs/"
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return stack.enter_context(httpx.Client(base_url=base, trust_env=False))

        yield serve


def post(web, action, target, **headers):
    web.get("")
    form = {"csrf": web.cookies["zenzip_csrf"], "target": target}
    return web.post(action, data=form, headers=headers)


def test_every_page_and_link_works_under_a_prefix(shop, mount):
    web, links = mount(), set()
    for path in PAGES:
        response = web.get(path)
        assert response.status_code == 200
        assert PASSWORD not in response.text and MARKUP not in response.text
        assert "default-src 'none'" in response.headers["content-security-policy"]
        found = re.findall(r'(?:href|src)="([^"#]+)', response.text)
        links |= {str(response.url.join(html.unescape(link))) for link in found}
    assert len(links) > 20
    for link in links:
        assert link.startswith(str(web.base_url))
        assert web.get(link).status_code == 200


def test_what_is_wrong_comes_first(shop, mount):
    web = mount()
    assert "disk full" in web.get("").text.partition('id="totals"')[0]
    shop.stop()
    assert "no live process" in web.get("").text.partition('id="totals"')[0]


def test_many_failures_do_not_hide_other_trouble(app, client, clock, mount):
    for number in range(8):
        app.schedule(f"bad-{number}", {"every": "1h"}, fail)
    app.handler("work", print)
    app.start()
    client.add("grouped", "@daily", handler="work", group="unlimited")
    app.trigger("grouped")
    clock.advance("1h")
    concerns = mount().get("").text.partition('id="totals"')[0]
    assert concerns.count("disk full") == 4
    assert "has no limit" in concerns and "There is more" in concerns


def test_a_missed_tick_needs_attention(app, clock, mount):
    app.schedule("hourly", {"every": "1h"}, lambda: None)
    app.start()
    web = mount()
    clock.jump("150m")
    assert "missed 2 ticks" in web.get("").text.partition('id="totals"')[0]


def test_the_timeline_places_runs_and_fires_around_now(shop, mount):
    text = mount().get("timeline?q=export").text
    marks = re.findall(r'<rect class="(\w+)" x="([\d.]+)%"', text)
    hours = [(state, round((float(x) - 50) * 24 / 50, 1)) for state, x in marks]
    assert hours[:3] == [("failed", -1.5), ("failed", -0.5), ("due", 0.5)]
    assert len(hours) == 2 + 24


def test_search_and_paging_reach_every_schedule(client, mount):
    names = [f"job-{number:03}" for number in range(120)]
    client.add_many([{"name": it, "handler": "work", "every": "1h"} for it in [*names, "other"]])
    web, seen, following = mount(), [], ["./?q=JOB"]
    while following:
        text = web.get(html.unescape(following[0])).text
        seen += re.findall(r'<tr id="schedule-(.*?)"', text)
        following = re.findall(r'rel="next" href="(.*?)"', text)
    assert seen == names


def test_plain_forms_steer_any_name(client, mount):
    web = mount()
    for name in ODD_NAMES:
        client.add(name, "@daily", handler="work")
        response = post(web, "pause", name)
        assert response.status_code == 303 and client.status(name).paused
        assert "Resume" in web.get(response.url.join(response.headers["location"])).text
        post(web, "resume", name)
        assert "no live process" in post(web, "trigger", name, accept="text/plain").text
        assert post(web, "trigger", name).status_code == 409
        post(web, "cancel", client.history(name)[0].id)
        assert states(client, name) == ["cancelled"] and not client.status(name).paused


def test_changes_come_only_from_its_own_pages(shop, mount):
    web = mount()
    assert web.get("pause?target=report").status_code == 405
    assert web.post("pause", data={"target": "report"}).status_code == 403
    assert web.post("pause", data={"target": "report", "csrf": "guess"}).status_code == 403
    assert post(web, "pause", "report", origin="null").status_code == 403
    assert post(web, "pause", "report", **{"sec-fetch-site": "same-site"}).status_code == 403
    assert post(web, "pause", "x" * 10_000).status_code == 413
    assert not shop.status("report").paused
    origin = f"http://127.0.0.1:{web.base_url.port}"
    assert post(web, "pause", "report", origin=origin).status_code == 303


def test_read_only(shop, mount):
    web = mount(read_only=True)
    assert all('method="post"' not in web.get(path).text for path in PAGES)
    for action in ["trigger", "pause", "resume", "cancel"]:
        assert post(web, action, "report").status_code == 403
    assert not shop.status("report").paused and len(shop.history("report")) == 2


def test_there_is_no_open_default():
    with pytest.raises(TypeError, match="access"):
        create_dashboard("jobs.db")
    with pytest.raises(TypeError, match="access"):
        create_dashboard("jobs.db", access=True)


def test_the_access_check_guards_everything(shop, mount):
    async def access(request):
        if "login" in request.query_params:
            raise HTTPException(303, headers={"location": "/login"})
        return request.headers.get("x-role") == "operator"

    web = mount(shop, access)
    for path in [*PAGES, "static/live.js", "nowhere"]:
        assert (web.get(path).status_code, web.get(path).text) == (403, "Forbidden")
    assert web.get("?login").headers["location"] == "/login"
    assert "export" in web.get("", headers={"x-role": "operator"}).text


def test_only_true_lets_a_request_in(shop, mount):
    web = mount(shop, lambda request: HTTPException(303))
    assert web.get("").status_code == 500


def test_mistakes_get_a_page(shop, mount, tmp_path):
    web = mount()
    for path, code in [("schedule?name=no", 404), ("schedule?name=%00", 404), ("?after=%00", 409)]:
        assert web.get(path).status_code == code
    assert web.get("runs?state=nonsense").status_code == 200
    assert post(web, "cancel", "nonsense").status_code == 404
    assert mount(tmp_path / "typo.db").get("").status_code == 503
    assert not (tmp_path / "typo.db").exists()


def test_the_command_shows_nothing_without_its_token(shop, store, launch):
    program = launch.python("-m", "zenzip", "dashboard", "--store", store, "--port", 0)
    link = eventually(lambda: program.lines)[0]
    base, token = re.fullmatch(r"(http://127\.0\.0\.1:\d+/)\?token=(\S{40,})", link).groups()
    with httpx.Client(base_url=base, trust_env=False) as web:
        for path in [*PAGES, "?token=", "?token=é", f"?token={token[:-1]}"]:
            response = web.get(path)
            assert response.status_code == 403 and "export" not in response.text
        assert "export" in web.get(link).text
        assert "export" in web.get("timeline").text
        assert "cannot listen" in complaint("dashboard", "-s", store, "-p", web.base_url.port)
    assert (program.stop(), program.stderr) == (0, "")


def test_a_fixed_token_works_and_is_never_printed(shop, store, launch, monkeypatch):
    monkeypatch.setenv("ZENZIP_TOKEN", "fixed+token")
    program = launch.python("-m", "zenzip", "dashboard", "--store", store, "--port", 0)
    link = eventually(lambda: program.lines)[0]
    answer = httpx.get(link.replace("$ZENZIP_TOKEN", "fixed+token"), trust_env=False)
    assert "fixed" not in link + answer.headers["set-cookie"] and "export" in answer.text


def test_a_missing_extra_says_what_to_install(launch):
    source = """
    sys.modules["starlette"] = None
    sys.argv[1:] = ["dashboard"]
    import zenzip.cli
    zenzip.cli.main()
    """
    program = launch(source)
    assert program.wait() == 1
    assert program.stderr == "error: the dashboard needs an extra: pip install 'zenzip[dashboard]'"


def test_the_timeline_draws_an_outage_across_its_hours(app, clock):
    app.schedule("x", "*/10 * * * *", list)
    with app:
        clock.jump("6h")
        now = clock.now.timestamp()
        lane = charts.lane((app.history("x"), app.upcoming("x")), now)
        [band] = [mark for mark in lane.marks if mark.state == "missed"]
        assert (round(band.left), round(band.left + band.width)) == (38, 50)
        later = charts.lane(([], app.upcoming("x")), now + 12 * 3_600)
        assert [(round(it.width), it.state) for it in later.marks] == [(25, "missed")]


def test_without_scripts_a_page_asks_first(shop, mount):
    web = mount(shop)
    web.get("")
    form = {"csrf": web.cookies["zenzip_csrf"], "target": "export", "question": "Run it?"}
    before = len(shop.history("export"))
    page = web.post("trigger", data=form).text
    assert "Run it?" in page and 'name="question"' not in page and 'value="export"' in page
    assert len(shop.history("export")) == before
