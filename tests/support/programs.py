"""Real processes that run a script and say what they do, a line at a time."""

import subprocess
import sys
import textwrap
import threading
from contextlib import suppress

import psutil

PREAMBLE = """\
import asyncio, os, signal, sys, threading, time
import zenzip

STORE = {store!r}

def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())

"""


def has_ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Program:
    def __init__(self, command, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        self.process = subprocess.Popen(command, text=True, **pipes, **options)
        self.pid = self.process.pid
        self.lines, self._errors = [], []
        self._heard = threading.Condition()
        self._readers = [
            threading.Thread(target=self._read, args=pair, daemon=True)
            for pair in [(self.process.stdout, self.lines), (self.process.stderr, self._errors)]
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, pipe, into):
        with pipe:
            for line in pipe:
                with self._heard:
                    into.append(line.rstrip("\n"))
                    self._heard.notify_all()

    @property
    def stderr(self):
        return "\n".join(self._errors)

    def said(self, word):
        """What followed `word` on each line that starts with it."""
        return [line.split()[1:] for line in list(self.lines) if line.split()[:1] == [word]]

    def _wait_until(self, condition, wanted, within):
        with self._heard:
            heard = self._heard.wait_for(condition, within)
        assert heard, f"waited for {wanted!r}, and got {self.lines[-10:]}\n{self.stderr}"

    def expect(self, word, times=1, within=30):
        self._wait_until(lambda: len(self.said(word)) >= times, word, within)
        return self.said(word)[times - 1]

    def expect_log(self, text, within=30):
        self._wait_until(lambda: text in self.stderr, text, within)

    def tell(self, line=""):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, within=30):
        status = self.process.wait(within)
        for reader in self._readers:
            reader.join(2)
        return status

    def stop(self):
        self.process.terminate()
        return self.wait()

    def kill(self):
        self.process.kill()
        self.wait()
        with suppress(OSError):
            self.process.stdin.close()


class Launcher:
    """Starts programs in one folder, and ends whatever is left of them."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def write(self, source, store=None, name=None):
        path = self.folder / (name or f"script{len(self.started)}.py")
        path.write_text(PREAMBLE.format(store=str(store)) + textwrap.dedent(source))
        return path

    def python(self, *arguments, **options):
        return self.command([sys.executable, *map(str, arguments)], **options)

    def command(self, command, **options):
        self.started.append(Program(command, **{"cwd": self.folder, **options}))
        return self.started[-1]

    def __call__(self, source, store=None, *arguments, **options):
        return self.python(self.write(source, store), *arguments, **options)

    def end_all(self):
        for program in self.started:
            program.kill()
