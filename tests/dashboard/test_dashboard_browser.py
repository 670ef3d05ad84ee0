"""The dashboard in a real browser."""

import logging
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx
import pytest

from support import eventually, states
from support.dashboard import MARKUP, ODD_NAMES, PAGES, fail

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
expect = playwright.expect
expect.set_options(timeout=20_000)


@pytest.fixture
def app(apps, sqlite_store):
    app = apps(sqlite_store, scheduler_tick="10ms")
    app.schedule("export", "0 9 29 2 *", fail, args={"note": MARKUP})
    app.schedule("slow", "0 9 29 2 *", lambda tick: tick.signal.wait())
    app.start()
    app.trigger("export").wait()
    return app


@pytest.fixture
def server(app, launch):
    return launch.python("-m", "zenzip", "dashboard", "--store", app.store, "--port", 0)


@pytest.fixture
def page(browser, server):
    """It fails the test if a script breaks, or anything is blocked or fetched from elsewhere."""
    link, faults = eventually(lambda: server.lines)[0], []
    base = link.partition("?")[0]
    with browser.new_context(base_url=base) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda it: "Content Security" in it.text and faults.append(it.text))
        page.on("request", lambda it: it.url.startswith(base) or faults.append(it.url))
        page.on("dialog", lambda it: it.accept("a test") if agrees else it.dismiss())
        page.agrees = agrees = [True]
        page.clock.install()
        page.goto(link)
        yield page
    assert faults == []


def test_the_token_leaves_the_address_and_the_session_stays(page):
    assert "token" not in page.url
    page.reload()
    expect(page.locator("#concerns")).to_contain_text("disk full")


def test_run_cancel_pause_and_resume(page, app):
    page.get_by_role("button", name="Run now: slow").click()
    expect(page.get_by_role("status")).to_contain_text("Queued run")
    page.get_by_role("button", name="Run now: slow").click()
    expect(page.get_by_role("status")).to_contain_text("already has a run")
    page.get_by_role("link", name="slow").click()
    page.get_by_role("button", name="Cancel: run").click()
    eventually(lambda: states(app, "slow") == ["cancelled"])
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#title")).to_contain_text("paused")
    page.get_by_role("button", name="Resume").click()
    eventually(lambda: not app.status("slow").paused)


def test_run_now_asks_first_and_the_run_page_follows_it(page, app):
    app.schedule("talk", "@manual", lambda tick: (logging.warning("hello"), tick.signal.wait()))
    page.goto("schedule?name=talk")
    page.agrees.clear()
    page.get_by_role("button", name="Run now").click()
    page.agrees.append(True)
    page.get_by_role("button", name="Run now").click()
    expect(page.get_by_role("status")).to_contain_text("Queued run")
    [run] = app.history("talk")
    assert (run.requested.by, run.requested.reason) == ("127.0.0.1 (dashboard)", "a test")
    page.goto(f"run?id={run.id}")
    eventually(lambda: app.output(run.id))
    page.clock.fast_forward(3_000)
    expect(page.get_by_role("log")).to_contain_text("hello")
    page.get_by_role("button", name="Cancel").click()
    assert run.wait(20).cancelled.reason == "a test"
    page.reload()
    page.get_by_role("button", name="Rerun").click()
    expect(page.locator("h1")).to_contain_text(f"Run {run.id + 1} of talk")


def test_backfill_maintenance_and_remove(page, app):
    app.add("added", "@daily", handler="nobody")
    page.goto("schedule?name=added")
    page.get_by_label("First day").fill("2026-12-15")
    page.get_by_label("Last day").fill("2026-12-17")
    page.get_by_role("button", name="Backfill").click()
    expect(page.get_by_role("status")).to_contain_text("Queued 3 runs")
    page.get_by_role("button", name="Remove").click()
    page.get_by_role("button", name="Begin maintenance").click()
    expect(page.locator("#maintenance")).to_contain_text("a test")
    assert [(it.name, it.paused) for it in app.status()] == [("export", True), ("slow", True)]
    page.get_by_role("button", name="End maintenance").click()
    eventually(lambda: not app.summary().paused)


def test_another_server_on_the_host_learns_nothing(browser, server):
    link, heard = eventually(lambda: server.lines)[0], []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers.get("cookie", ""))
            self.send_error(404)

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as other,
        browser.new_context() as context,
    ):
        Thread(target=other.serve_forever, args=[0.01], daemon=True).start()
        page = context.new_page()
        page.goto(link)
        inside = page.url
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
    assert "zenzip_csrf" in heard[0] and "zenzip_session" not in heard[0]
    for address in (link.partition("?")[0], inside.partition("?")[0]):
        assert httpx.get(address, headers={"cookie": heard[0]}, trust_env=False).status_code == 403


def test_it_works_by_keyboard(page, app):
    page.keyboard.press("/")
    page.keyboard.type("slo")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator("#schedules tbody tr")).to_have_count(1)
    for key in ["/", *["Tab"] * 5, "Enter"]:
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Resume: slow")).to_be_focused()
    assert app.status("slow").paused


def test_a_refresh_keeps_typing_focus_and_open_tracebacks(page, app):
    page.get_by_role("searchbox").fill("half a wor")
    app.pause("slow")
    page.clock.fast_forward(3_000)
    expect(page.locator("#schedule-slow")).to_contain_text("paused")
    expect(page.get_by_role("searchbox")).to_have_value("half a wor")
    expect(page.get_by_role("searchbox")).to_be_focused()

    page.goto("runs")
    page.locator("summary").press("Enter")
    app.trigger("export").wait()
    page.clock.fast_forward(3_000)
    expect(page.locator("details")).to_have_count(2)
    expect(page.locator("summary").last).to_be_focused()
    expect(page.locator("pre").last).to_be_visible()
    expect(page.locator("pre").first).to_be_hidden()


def test_it_says_when_it_is_out_of_date(page, server):
    server.stop()
    page.clock.fast_forward(3_000)
    expect(page.get_by_role("alert")).to_contain_text("out of date")


def test_names_args_and_errors_stay_text(page, app):
    for name in ODD_NAMES:
        app.schedule(name, "0 9 29 2 *", print)
        page.goto("./")
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("h1")).to_have_text(name)
    page.goto("schedule?name=export")
    expect(page.locator("#error")).to_contain_text(MARKUP)
    expect(page.locator("#settings")).to_contain_text("<img src=x")
    expect(page.locator("main img")).to_have_count(0)


@pytest.mark.parametrize("width", [320, 820])
def test_nothing_overflows_a_small_screen(page, app, width):
    app.schedule(ODD_NAMES[-1], "0 9 29 2 *", fail)
    app.trigger(ODD_NAMES[-1]).wait()
    page.set_viewport_size({"width": width, "height": 700})
    for path in [*PAGES, f"schedule?name={ODD_NAMES[-1]}"]:
        page.goto(f"./{path}")
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path


def test_it_follows_the_colour_scheme(page):
    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        return int(
            page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]")
        )

    assert brightness("dark") < 50 < 200 < brightness("light")
