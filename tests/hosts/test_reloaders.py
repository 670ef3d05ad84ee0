"""Development servers, whose first process only watches for edits."""

import sys

import pytest

from support import eventually

# It starts the app before it imports any server, as a module of jobs does.
JOBS = """
app = zenzip.App(STORE)
app.schedule("x", {{"every": "20ms"}}, lambda: say("{version}", os.getpid()))
app.start()
"""

FLASK = """
import jobs
import flask

web = flask.Flask(__name__)
if __name__ == "__main__":
    web.run(port=int(sys.argv[1]), debug=True)
"""

DJANGO = """
import jobs
from django.conf import settings
from django.core.management import execute_from_command_line

settings.configure(DEBUG=True, ROOT_URLCONF=__name__, SECRET_KEY="x")
urlpatterns = []
execute_from_command_line()
"""

UVICORN = """
import jobs
import uvicorn

async def web(scope, receive, send):
    pass

if __name__ == "__main__":
    uvicorn.run("web:web", port=int(sys.argv[1]), reload=True, lifespan="off")
"""

SERVERS = {
    "flask-script": (FLASK, "web.py {port}"),
    "flask-run": (FLASK, "-m flask --app web:web run --debug --port {port}"),
    "django": (DJANGO, "web.py runserver 127.0.0.1:{port}"),
    "uvicorn": (UVICORN, "web.py {port}"),
}


@pytest.mark.parametrize("name", SERVERS)
def test_after_an_edit_only_the_new_code_runs(serve, launch, client, sqlite_store, name):
    source, arguments = SERVERS[name]
    launch.write(source, name="web.py")
    launch.write(JOBS.format(version="old"), sqlite_store, "jobs.py")
    program = serve(sys.executable, *arguments.split(), PYTHONDONTWRITEBYTECODE="1").program
    eventually(lambda: any(pid != str(program.pid) for [pid] in program.said("old")), within=40)

    edited = launch.write(JOBS.format(version="new"), sqlite_store, "next.txt")
    jobs = edited.replace(edited.with_name("jobs.py"))
    # A reloader misses an edit that is made before its first look at the file.
    eventually(lambda: program.said("new") or jobs.touch(), within=40)
    old = len(program.said("old"))
    program.expect("new", times=len(program.said("new")) + 20)
    assert len(program.said("old")) == old
    assert program.pid not in [process.pid for process in client.processes()]
