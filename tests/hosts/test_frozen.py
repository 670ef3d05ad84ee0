"""A program that PyInstaller has frozen."""

import pytest

PROGRAM = """
def job(tick):
    return str(tick.scheduled_at.tzinfo)

app = zenzip.App(STORE, timezone="Asia/Tokyo")
app.schedule("x", "@yearly", job, keep_result=True)
with app:
    say("result", app.trigger("x").wait(10).result, zenzip.Options.__name__)
try:
    app.schedule("apart", "@yearly", job, isolation="process")
except zenzip.InvalidScheduleError as error:
    say("refused", error)
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_it_runs_with_no_options_and_refuses_isolation(launch, sqlite_store):
    script = launch.write(PROGRAM, sqlite_store, "frozen.py")
    build = launch.python("-m", "PyInstaller", script)
    assert build.wait(500) == 0, build.stderr
    program = launch.command([launch.folder / "dist" / "frozen" / "frozen"], env={})
    assert program.expect("result") == ["Asia/Tokyo", "Options"]
    assert "PyInstaller" in program.expect("refused")
    assert list((launch.folder / "dist").rglob("dashboard/templates/base.html"))
