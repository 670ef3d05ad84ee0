"""A throwaway PostgreSQL cluster on loopback.

As a command, it runs another with `ZENZIP_TEST_POSTGRES` pointing at one, if it can start one:

    python -m support.cluster cargo test
"""

import glob
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support import free_port

PASSWORD = "s3cr3t-pa55"
MISSING = "PostgreSQL is not installed (apt install postgresql), and ZENZIP_TEST_POSTGRES is unset"


def find_program(name):
    debian = sorted(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"))
    return debian[-1] if debian else shutil.which(name) or shutil.which(name, path="/usr/sbin")


def unprivileged():
    """Arguments for `subprocess`, since PostgreSQL and PgBouncer refuse to run as root."""
    if os.name != "posix" or os.geteuid() != 0:
        return {}
    return {"user": "nobody", "group": 65534, "extra_groups": []}


class Cluster:
    def __init__(self, *settings):
        self.folder = Path(tempfile.mkdtemp(prefix="zenzip-pg-"))
        self.data = self.folder / "data"
        self.port = free_port()
        self.url = f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self.settings = [
            f"port = {self.port}",
            "listen_addresses = '127.0.0.1'",
            f"unix_socket_directories = '{self.folder}'",
            *settings,
        ]
        self.own(self.folder)

    def own(self, path):
        if unprivileged():
            shutil.chown(path, "nobody")
        return path

    def write(self, name, content):
        """A file that only the server's user can read."""
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(0o600)
        return self.own(path)

    def run(self, program, *arguments):
        command = [find_program(program), "-D", self.data, *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd="/", **unprivileged())

    def start(self):
        self.run("pg_ctl", "start", "-w", "-l", self.folder / "log")

    def stop(self, mode="fast"):
        self.run("pg_ctl", "stop", "-w", "-m", mode)

    def __enter__(self):
        password = self.write("password", PASSWORD)
        login = ["-U", "postgres", "--pwfile", password, "-A", "scram-sha-256"]
        self.run("initdb", *login, "-E", "UTF8", "--locale=C", "--no-sync")
        with open(self.data / "postgresql.conf", "a") as configuration:
            configuration.write("\n".join(self.settings) + "\n")
        self.start()
        return self

    def __exit__(self, *exception):
        if (self.data / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)


@contextmanager
def any_server(*settings):
    """Yields the URL of a server, or `None` if there is none to be had."""
    if url := os.environ.get("ZENZIP_TEST_POSTGRES"):
        yield url
    elif find_program("initdb"):
        with Cluster(*settings) as cluster:
            yield cluster.url
    else:
        yield None


def with_options(url, **options):
    return url + ("&" if "?" in url else "?") + "&".join(f"{k}={v}" for k, v in options.items())


if __name__ == "__main__":
    with any_server() as server:
        extra = {"ZENZIP_TEST_POSTGRES": server} if server else {}
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | extra).returncode)
