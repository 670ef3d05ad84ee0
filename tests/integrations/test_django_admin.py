"""The admin pages of the example site, in a real browser."""

import pytest

from support import eventually, free_port
from support.dashboard import MARKUP
from zenzip import Calendar, Client

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect
expect.set_options(timeout=20_000)

USERS = """
from django.contrib.auth.models import Permission, User
User.objects.create_superuser("boss", password="pw")
User.objects.create_user("nobody", password="pw", is_staff=True)
viewer = User.objects.create_user("viewer", password="pw", is_staff=True)
viewer.user_permissions.add(Permission.objects.get(codename="view_schedule"))
"""
QUICK = "PASSWORD_HASHERS = ['django.contrib.auth.hashers.MD5PasswordHasher']"


@pytest.fixture
def store(tmp_path):
    with Client(tmp_path / "zenzip.db") as client:
        yield client


@pytest.fixture
def log_in(site, browser):
    site.done("migrate", settings=QUICK)
    site.done("shell", "-c", USERS)
    site.env["PYTHONUNBUFFERED"], port = "1", free_port()
    server = site("runserver", "--noreload", port)
    site("zenzip").expect("Press")
    server.expect("Quit")
    with browser.new_context(base_url=f"http://127.0.0.1:{port}/admin/zenzip/") as context:

        def log_in(user):
            context.clear_cookies()
            page = context.new_page()
            page.goto("schedule/")
            page.get_by_label("Username").fill(user)
            page.get_by_label("Password").fill("pw")
            page.get_by_role("button", name="Log in").click()
            page.wait_for_url("**/schedule/")
            return page

        yield log_in


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).or_(
            page.get_by_role("link", name=name, exact=True)
        ).click()


def test_create_preview_run_inspect_edit_pause_and_delete(log_in, store):
    page, name = log_in("boss"), f"../{MARKUP}"
    press(page, "Add schedule")
    for label, text in {"Name": name, "Timing": "61 9 * * *", "Arguments": '{"user": 99}'}.items():
        page.get_by_label(label + ":", exact=True).fill(text)
    press(page, "Save")
    expect(page.locator(".errornote")).to_contain_text("minute 61 is out of range")
    page.get_by_label("Timing").fill("30 9 * * MON")
    press(page, "Preview next fires")
    expect(page.locator("#preview li")).to_contain_text(["09:30:00 C"] * 5)
    assert store.status(added=True) == []
    press(page, "Save")
    expect(page.locator("#content h1")).to_have_text(name)

    press(page, "Run now")
    [run] = eventually(lambda: store.history(name, state="failed"))
    page.reload()
    press(page, str(run.id))
    expect(page.locator("pre")).to_contain_text(["DoesNotExist", "sending the digest of user 99"])

    store.update(name, calendar=Calendar(), jitter="5m")
    before = store.status(name).options
    press(page, name)
    press(page, "Edit")
    page.get_by_label("Retries").fill("3")
    press(page, "Save")
    assert store.status(name).options == before | {"retries": 3}

    page.goto("schedule/")
    page.get_by_label("Search schedules").fill("../")
    press(page, "Search")
    expect(page.locator(".zenzip tbody tr")).to_have_count(1)
    page.get_by_label("Select").check()
    press(page, "Pause")
    assert store.status(name).paused
    press(page, name)
    press(page, "Delete")
    press(page, "Yes, delete it")
    assert store.status(added=True) == []


def test_permissions_decide_what_is_shown_and_allowed(log_in, store):
    assert log_in("nobody").goto("schedule/").status == 403
    page = log_in("viewer")
    press(page, "newsletter")
    expect(page.locator(".zenzip")).to_contain_text("declared in code")
    expect(page.locator(".zenzip button")).to_have_count(0)
    token = page.locator(".zenzip [name=csrfmiddlewaretoken]").input_value()
    answer = page.request.post(page.url, form={"action": "pause", "csrfmiddlewaretoken": token})
    assert (answer.status, store.status("newsletter").paused) == (403, False)
    for path in ("run/", "schedule/add/", "schedule/delete/?name=newsletter"):
        assert page.goto(path).status == 403
