"""The manual's Sentry recipe, with the real SDK and a local server."""

import gzip
import json
import os
import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "monitoring.md"

JOBS = """
    def skip():
        raise zenzip.Skip

    heard = threading.Semaphore(0)
    app.on("run:failed")(lambda event: heard.release())
    app.schedule("skips", "@yearly", skip)
    app.schedule("raises", "@yearly", lambda: 1 / 0, ping=PING)
    app.schedule("hangs", "@yearly", lambda tick: tick.signal.wait("1h"), timeout="50ms")
    with app:
        for name in ["skips", "raises", "hangs"]:
            app.trigger(name).wait()
        heard.acquire()
        heard.acquire()
"""


def test_each_failure_is_reported_once_and_without_secrets(launch, new_web):
    sentry, monitor = new_web(), new_web()
    recipe = re.search(r"## Sentry.*?```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1]
    setup = "PING = os.environ['PING']\napp = zenzip.App(':memory:', ping=PING)\n"
    urls = {"SENTRY_DSN": f"http://key@{sentry.host}/1", "PING": f"http://{monitor.host}/s3cr3t"}
    program = launch(setup + recipe + textwrap.dedent(JOBS), env=os.environ | urls)
    assert program.wait() == 0, program.stderr

    sent = b"\n".join(gzip.decompress(it.body) for it in sentry.received)
    events = [it for it in map(json.loads, filter(None, sent.splitlines())) if "tags" in it]
    hangs, raises = sorted(events, key=lambda it: it["tags"]["schedule"])
    assert raises["exception"]["values"][0]["type"] == "ZeroDivisionError"
    assert hangs["message"].startswith("hangs failed: TimeoutError: timed out")
    assert monitor.received and b"s3cr3t" not in sent
