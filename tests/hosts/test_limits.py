"""A process that can have no more threads, or open no more files."""

import sys

import pytest

from zenzip import Client

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they use Linux's limits")

# The limit on threads counts all of a user's processes and spares root. One on memory is exact.
THREADS = """
import resource, psutil
from datetime import UTC, datetime

STACK = 1 << 30
threading.stack_size(STACK)
app = zenzip.App(STORE)
{kind}def job():
    say("ran")
app.schedule("x", {{"once": datetime.now(UTC)}}, job)

unlimited = resource.getrlimit(resource.RLIMIT_AS)
for allowed in range(9):
    room = psutil.Process().memory_info().vms + allowed * STACK + STACK // 2
    resource.setrlimit(resource.RLIMIT_AS, (room, unlimited[1]))
    try:
        app.start()
        break
    except zenzip.ZenzipError:
        say("refused", os.path.exists(STORE))
    while len(os.listdir("/proc/self/task")) > 1:
        time.sleep(0.005)
sys.stdin.readline()
"""


@pytest.mark.parametrize("kind", ["", "async "])
def test_at_a_thread_limit_start_runs_jobs_or_leaves_nothing_behind(
    launch, sqlite_store, monkeypatch, kind
):
    monkeypatch.setenv("RUST_MIN_STACK", str(1 << 30))
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    program = launch(THREADS.format(kind=kind), sqlite_store)
    program.expect("ran")
    assert {exists for [exists] in program.said("refused")} == {"False"}


CALLS = {
    "trigger": "caller.trigger('x')",
    "enqueue": "caller.enqueue('h')",
    "add": "caller.add('y', '@daily', handler='h')",
}


@pytest.mark.parametrize("caller", ["app", "zenzip.Client(STORE)"])
@pytest.mark.parametrize("call", CALLS)
def test_at_the_descriptor_limit_a_call_that_raises_has_changed_nothing_or_says_so(
    launch, store, caller, call
):
    script = f"""
        import resource
        app = zenzip.App(STORE, timezone="Asia/Tokyo")
        app.schedule("x", "@yearly", lambda: None)
        app.start()
        caller = {caller}
        caller.prune()  # It opens the connection.
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
        try:
            {CALLS[call]}
            say("outcome", "returned")
        except Exception as error:
            say("outcome", repr(error))
        os._exit(0)
    """
    outcome = " ".join(launch(script, store).expect("outcome"))
    with Client(store) as client:
        has_changed = bool(client.history()) or len(client.status()) > 1
    assert has_changed == (outcome == "returned") or "may have" in outcome, outcome
