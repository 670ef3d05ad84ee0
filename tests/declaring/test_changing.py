"""Replacing and withdrawing declarations, in programs and in notebooks."""

from types import SimpleNamespace

import pytest

from support import states
from zenzip import InvalidScheduleError, UnknownScheduleError


def test_replace_and_unschedule(app, clock):
    calls = []
    app.schedule("x", "@hourly", lambda: calls.append("old"))
    app.start()
    clock.advance("1h")
    with pytest.raises(InvalidScheduleError, match="replace=True"):
        app.schedule("x", "@daily", list)
    app.schedule("x", "30 * * * *", lambda: calls.append("new"), replace=True)
    clock.advance("1h")
    app.unschedule("x")
    clock.advance("5h")
    assert (calls, app.status("x").active, app.health().ok) == (["old", "new"], False, True)
    assert states(app, "x") == ["succeeded"] * 2
    with pytest.raises(UnknownScheduleError):
        app.unschedule("x")


def test_including_again_drops_the_jobs_that_have_gone(app):
    jobs = {name: {"every": "1h", "run": list} for name in "ab"}
    module = SimpleNamespace(__name__="shop", cron=jobs)
    app.include(module)
    app.include(module, name="other")
    del jobs["b"]
    app.include(module, replace=True)
    assert sorted(it.name for it in app.check()) == ["other:a", "other:b", "shop:a"]


def test_exclude_undoes_include(app):
    module = SimpleNamespace(__name__="shop.jobs", cron={"a": {"every": "1h", "run": list}})
    app.schedule("shop:own", "@daily", list)
    app.start()
    for key in ("shop", module):
        app.include(module, name="shop")
        assert app.status("shop:a").active
        app.exclude(key)
        assert [it.name for it in app.status() if it.active] == ["shop:own"]
    with pytest.raises(UnknownScheduleError):
        app.exclude("other")


def test_a_notebooks_cells_can_be_run_again(launch, sqlite_store):
    script = """
        from IPython.core.interactiveshell import InteractiveShell

        run = InteractiveShell.instance().run_cell
        make = f"import zenzip; app = zenzip.App({STORE!r}); app.start()"
        declare = "app.schedule('x', '@manual', lambda: {}, keep_result=True)"
        for cell in [make, declare.format(1), declare.format(2), make, declare.format(3)]:
            run(cell, silent=True).raise_error()
            if "schedule" in cell:
                run("print('result', app.trigger('x').wait().result, flush=True)")
        run("import time\\nwhile len(app.processes()) > 1: time.sleep(0.01)")
        run("print('alone', flush=True)")
    """
    program = launch(script, sqlite_store)
    program.expect("alone")
    assert program.said("result") == [["1"], ["2"], ["3"]]
