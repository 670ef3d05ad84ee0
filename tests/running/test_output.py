"""What an attempt writes is kept with it, and still goes where it went."""

import asyncio
import logging

import pytest

import zenzip
from support import eventually

log = logging.getLogger("shop")


def messages(output):
    return [line.partition("shop: ")[2] for line in output.splitlines()]


def test_each_attempt_has_its_own_records_on_threads_and_tasks(app, clock, caplog):
    def sync(tick):
        for step in (1, 2):
            log.warning("%s %d", tick.run_id, step)
            log.debug("below the level")
            tick.signal.wait(1)

    async def on_loop(tick):
        log.warning("%s 1", tick.run_id)
        await tick.signal.sleep(1)
        await asyncio.to_thread(log.warning, "%s 2", tick.run_id)

    handlers = {"sync": sync, "async": on_loop, "awaitable": lambda tick: on_loop(tick)}
    for name, handler in handlers.items():
        app.handler(name, handler)
    app.start()
    runs = app.enqueue_many({"handler": name} for name in [*handlers] * 2)
    silent = app.enqueue("sync", capture=False)
    clock.advance(0)
    log.warning("outside any run")
    assert [messages(app.output(run.id)) for run in runs] == [[f"{run.id} 1"] for run in runs]
    clock.advance(2)
    for run in runs:
        assert messages(app.output(run.id)) == [f"{run.id} 1", f"{run.id} 2"]
    assert (app.output(silent.id), len(caplog.records)) == ("", 15)


def test_a_retry_starts_afresh_and_a_logged_traceback_is_kept(app, clock):
    def work(tick):
        try:
            raise KeyError(tick.attempt)
        except KeyError:
            log.exception("nul \0 and lone \ud800")
        assert tick.attempt == 2

    app.handler("h", work)
    app.start()
    run = app.enqueue("h", retries=1)
    clock.advance("1h")
    outputs = [attempt.output for attempt in app.attempts(run.id)]
    assert [text.splitlines()[-1] for text in outputs] == ["KeyError: 1", "KeyError: 2"]
    assert app.output(run.id) == outputs[1]


def test_much_output_keeps_its_head_and_tail_and_says_where_it_is_cut(app, caplog, monkeypatch):
    monkeypatch.setattr(caplog.handler, "level", logging.ERROR)
    app.handler("h", lambda: [log.warning("line %d", n) for n in range(10_000)])
    app.start()
    output = app.output(app.enqueue("h").wait(30).id)
    lines = messages(output)
    assert (lines[0], lines[-1], output.count("bytes cut")) == ("line 0", "line 9999", 1)
    assert 65_536 <= len(output) < 66_000


@pytest.mark.parametrize("configures", [False, True])
def test_the_programs_logging_behaves_as_without_zenzip(launch, configures):
    script = f"""
        import logging
        app = zenzip.App(":memory:")
        log = logging.getLogger("shop")
        app.handler("h", lambda: (log.warning("one"), log.info("two")))
        with app:
            app.enqueue("h").wait()
            if {configures}:
                logging.basicConfig(level=logging.INFO, format="mine %(message)s")
            say("output", len(app.output(app.enqueue("h").wait().id).splitlines()))
    """
    program = launch(script)
    assert (program.expect("output"), program.wait()) == (["2" if configures else "1"], 0)
    assert program.stderr == ("one\nmine one\nmine two" if configures else "one\none")


def test_all_that_an_isolated_process_writes_is_kept_and_passed_on(launch, store):
    script = """
        import logging, subprocess
        app = zenzip.App(STORE)

        @app.handler("h")
        def work(tick):
            print("printed", tick.key)
            os.write(2, "raw ÿ\\n".encode())
            subprocess.run(["echo", "grandchild"])
            logging.warning("logged")
            while not os.path.exists("go on"):
                time.sleep(0.01)
            subprocess.Popen(["cat"], stdin=subprocess.PIPE)
            print("no newline", end="")
            if tick.args:
                raise zenzip.Skip("enough") if tick.args["skip"] else SystemExit(0)
            return [tick.run_id]

        if __name__ == "__main__":
            app.run_forever()
    """
    program, client = launch(script, store), zenzip.Client(store)
    run = client.enqueue("h", isolation="process", keep_result=True)
    words = [f"printed {run.key}", "raw ÿ", "grandchild", "WARNING root: logged"]
    eventually(lambda: all(word in client.output(run.id) for word in words))
    (launch.folder / "go on").touch()
    assert run.wait(30).result == [run.id]
    assert [client.output(run.id).count(word) for word in [*words, "no newline"]] == [1] * 5
    assert program.expect("printed") == [run.key]
    program.expect_log("raw ÿ")

    ends = [client.enqueue("h", isolation="process", args={"skip": it}) for it in (True, False)]
    assert [(it.state, it.error) for it in (run.wait(30) for run in ends)] == [
        ("skipped", "enough"),
        ("succeeded", None),
    ]


def test_an_isolated_process_writes_whole_lines(launch, sqlite_store, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    script = """
        app = zenzip.App(STORE)

        class Interrupting:
            def __str__(self):
                os.write(1, b"other\\n")
                return "line"

        @app.handler("h")
        def work():
            print("one", Interrupting())

        if __name__ == "__main__":
            app.run_forever()
    """
    with zenzip.Client(sqlite_store) as client:
        run = client.enqueue("h", isolation="process")
        launch(script, sqlite_store)
        assert client.output(run.wait(30).id) == "other\none line\n"
