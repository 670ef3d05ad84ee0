"""The schedules that a set of crontab files declares, now and after each change to the files."""

from __future__ import annotations

import logging
import os
import re
import shutil
from collections.abc import Container, Iterable
from dataclasses import dataclass

from zenzip import _core, _logs
from zenzip._declaring.command import Command, Mail, account
from zenzip._declaring.crontab import files, names
from zenzip._declaring.crontab.syntax import Dialect, Line, Reading, parse
from zenzip._declaring.registry import Entry, Publisher, Registry
from zenzip.errors import InvalidScheduleError

_ERRORS_SHOWN = 100


class CrontabError(InvalidScheduleError):
    """Its text has one line for each error."""


@dataclass(frozen=True)
class Job:
    line: Line
    spec: str
    options: dict[str, object]
    declaration: _core.Declaration
    command: Command


def find_sendmail() -> str | None:
    return shutil.which("sendmail") or shutil.which("sendmail", path="/usr/sbin:/usr/lib")


class Crontab:
    def __init__(
        self,
        paths: Iterable[str | os.PathLike[str]],
        declarer: _core.Declarer,
        zone: str,
        *,
        system: bool,
        dialect: Dialect,
    ) -> None:
        self.paths = [os.path.abspath(path) for path in paths]
        if not self.paths:
            raise InvalidScheduleError("include_crontab needs the path of a file or a folder")
        if dialect not in ("cron", "supercronic"):
            raise InvalidScheduleError(f"dialect is 'cron' or 'supercronic', not {dialect!r:.40}")
        self._declarer, self._zone, self._system, self._dialect = declarer, zone, system, dialect
        self._texts: dict[str, str] = {}
        self.jobs: dict[str, Job] = {}
        self.remarks: list[str] = []
        # Why the files, as they are now, are not in force.
        self.problem: str | None = None

    def read(self, taken: Container[str] = ()) -> None:
        """Raises with every error at once."""
        reading = Reading()
        texts = files.read_all(self.paths, reading)
        self._texts, self.jobs = texts, self._interpret(texts, reading, taken)
        self.remarks = _listed(reading.remarks)

    def declare(self, registry: Registry, publisher: Publisher) -> None:
        self.read(registry.declared)
        registry.add([self._entry(registry, job) for job in self.jobs.values()], publisher)
        registry.crontabs.append(self)
        for remark in self.remarks:
            _logs.write(logging.WARNING, remark)

    def reload(self, registry: Registry, publisher: Publisher, *, is_announced: bool) -> bool:
        """Sets `problem` if it keeps the old table. Returns false while a file is being written."""
        reading = Reading()
        texts = files.read_all(self.paths, reading)
        if texts == self._texts and not reading.errors:
            self.problem = None
            return True
        unclosed = files.being_written(self._texts, texts)
        reading.errors += [(path, 0, "a program is still writing it") for path in unclosed]
        remedy = "it looks half written; end it with a newline, and leave at least a comment in it"
        if not (is_announced or unclosed):
            reading.errors += [(path, 0, remedy) for path in files.cut_short(self._texts, texts)]
        others, causes = registry.declared.keys() - self.jobs.keys(), ""
        try:
            jobs = self._interpret(texts, reading, others)
        except CrontabError as error:
            causes = "; ".join(str(error).split("\n")[:5])
            # Each file that has an error keeps its old text, and holds up no other.
            broken = {path for path, _, _ in reading.errors}
            kept = {path: text for path, text in self._texts.items() if _is_among(path, broken)}
            texts = {path: text for path, text in texts.items() if path not in broken} | kept
            try:
                jobs = self._interpret(texts, reading := Reading(), others)
            except CrontabError:
                texts = self._texts
        if texts != self._texts:
            self._switch_to(jobs, registry, publisher)
            self._texts, known, self.remarks = texts, self.remarks, _listed(reading.remarks)
            _logs.write(logging.INFO, f"reloaded the crontab: {_core.counted(len(jobs), 'job')}")
            for remark in (it for it in self.remarks if it not in known):
                _logs.write(logging.WARNING, remark)
        problem = f"a crontab was not reloaded, and its old table stays in force: {causes}"
        self.problem = problem if causes else None
        return not unclosed

    def _switch_to(self, jobs: dict[str, Job], registry: Registry, publisher: Publisher) -> None:
        dropped = [name for name in self.jobs if name not in jobs]
        # An edit that changes a line's generated name must not make it another job.
        edited = {
            likeness: name
            for name in dropped
            if "name" not in self.jobs[name].line.options
            for likeness in _likenesses(self.jobs[name])
        }
        changed, same, renamed = [], [], set()
        for name, job in jobs.items():
            old, (declaration, handler) = self.jobs.get(name), self._entry(registry, job)
            former = next(filter(None, map(edited.get, _likenesses(job))), None)
            if old is None and former and former not in renamed:
                renamed.add(former)
                options = {"renamed_from": former, **job.options}
                declaration = self._declarer.declare(name, job.spec, options, "crontab")
            if old and (old.spec, old.options) == (job.spec, job.options):
                same.append((name, handler))
            else:
                changed.append((declaration, handler))
        registry.replace(dropped, changed, publisher)
        registry.declared.update(same)
        self.jobs = jobs

    def _entry(self, registry: Registry, job: Job) -> Entry:
        return registry.entry(job.declaration, job.command)

    def _interpret(
        self, texts: dict[str, str], reading: Reading, taken: Container[str]
    ) -> dict[str, Job]:
        for path, text in texts.items():
            system = self._system or (self._dialect == "cron" and files.has_user_column(path))
            parse(text, path, self._dialect, system=system, into=reading)
        jobs: dict[str, Job] = {}
        for line, name in zip(reading.lines, names.assign(reading.lines, taken), strict=True):
            try:
                if name in jobs or name in taken:
                    raise InvalidScheduleError(f"the name {name!r} is taken; give each job its own")
                jobs[name] = self._job(line, name, reading)
            except InvalidScheduleError as error:
                cause = str(error).removeprefix(f"schedule {name!r}: ")
                cause = re.sub(r"add App\(limits=\{'(.*)': 4}\)", r"\g<0>, or --limit \1=4", cause)
                reading.errors.append((line.path, line.number, cause))
        if reading.errors:
            raise CrontabError("\n".join(_listed(reading.errors)))
        mailed = next((job.line for job in jobs.values() if job.command.mail), None)
        if mailed and not find_sendmail():
            remark = "MAILTO is set, but there is no sendmail program, so no mail will be sent"
            reading.remarks.append((mailed.path, mailed.number, remark))
        return jobs

    def _job(self, line: Line, name: str, reading: Reading) -> Job:
        seed = int.from_bytes(names.digest(name)[:8])
        time = _core.printable(line.time)
        spec, remarks = _core.read_crontab_time(time, self._dialect, seed)
        if line.user is None and line.command.startswith(("root ", "root\t")):
            remarks.append("'root' is taken as the program; for a user column, use --system")
        shell = line.env.get("SHELL")
        if shell and not shutil.which(shell, path=line.env.get("PATH")):
            remarks.append("its SHELL is not a program on this machine")
        reading.remarks += [(line.path, line.number, remark) for remark in remarks]

        options: dict[str, object] = {"timezone": line.env.get("CRON_TZ") or self._zone}
        if self._dialect == "supercronic":
            options["overlap"] = "skip"
        elif delay := line.env.get("RANDOM_DELAY"):
            if not (delay.isascii() and delay.isdigit()):
                raise InvalidScheduleError("RANDOM_DELAY must be a whole number of minutes")
            options["jitter"] = f"{delay}m"
        if stray := line.options.keys() & {"cron", "every", "once", "rrule", "after"}:
            raise InvalidScheduleError(f"{min(stray)} is no option here; the line has its own time")
        options |= {key: value for key, value in line.options.items() if key != "name"}
        declaration = self._declarer.declare(name, spec, options, "crontab")
        return Job(line, spec, options, declaration, self._command(line))

    def _command(self, line: Line) -> Command:
        if not line.command:
            raise InvalidScheduleError("the time must be followed by a command")
        env, is_cron = {"SHELL": "/bin/sh", **line.env}, self._dialect == "cron"
        try:
            own_home = account(line.user).pw_dir if line.user else os.path.expanduser("~")
        except InvalidScheduleError as error:
            if line.user and line.user.replace("-", "_").isidentifier():
                raise error
            raise InvalidScheduleError("the time must be followed by a user's name") from None
        home = env.get("HOME") or own_home
        command = Command(
            [env["SHELL"] or "/bin/sh", "-c", line.command],
            cwd=(home if os.path.isdir(home) else os.sep) if is_cron else None,
            env=env,
            user=line.user,
            stdin=line.stdin,
        )
        if is_cron and (to := env.get("MAILTO")):
            command.mail = Mail(to, env.get("MAILFROM") or None, line.mails_only_failures)
        return command


def _is_among(path: str, paths: set[str]) -> bool:
    return path in paths or os.path.dirname(path) in paths


def _likenesses(job: Job) -> list[tuple[str | None, ...]]:
    """Two versions of a line have the same command, or the same program and time."""
    line = job.line
    return [(line.user, line.command), (line.user, names.program(line.command), job.spec)]


def _listed(findings: list[tuple[str, int, str]]) -> list[str]:
    lines = [
        f"{path}:{number}: {text}" if number else f"{path}: {text}"
        for path, number, text in sorted(findings, key=lambda finding: finding[:2])
    ]
    more = len(lines) - _ERRORS_SHOWN
    return lines[:_ERRORS_SHOWN] + [f"and {more:,} more"] * (more > 0)
