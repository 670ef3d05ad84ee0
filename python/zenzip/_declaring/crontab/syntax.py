"""Reads the text of one crontab. No message quotes a command or a value, which may be secret."""

from __future__ import annotations

import json
import re
import shlex
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from zenzip._declaring.crontab.percent import BARE_PERCENT, may_be_cut_short, split_input
from zenzip.errors import InvalidScheduleError

Dialect: TypeAlias = Literal["cron", "supercronic"]

_NAMES = (
    "sun(day)?|mon(day)?|tue(s(day)?)?|wed(nesday)?|thu(r(s(day)?)?)?|fri(day)?|sat(urday)?|"
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t(ember)?)?|"
    "oct(ober)?|nov(ember)?|dec(ember)?"
)
_FIELD = re.compile(rf"(?![/,#-]|~/[^0-9])(?>[0-9*?,/#~-]|{_NAMES}|[LW])++", re.IGNORECASE)
_YEARS = re.compile(r"[*?]|(\*/|[0-9]{4})[0-9,/-]*")
_SETTING = re.compile(r"""(?:"([^"=]+)"|'([^'=]+)'|([^\s="'*@]+))\s*=\s*(.*)""")
_OPTIONS = re.compile(r"#+\s*zenzip(?:\s*:|(?=\s+\w+=))(.*)", re.IGNORECASE)
_DISABLED_JOB = re.compile(r"#+\s*(@[a-z]+|[0-9*~]\S*(\s+[0-9*~?]\S*){2}(\s+\S+){2})\s+\S")
_FIVE = ("minute", "hour", "day of month", "month", "weekday")
_TEXT_OPTIONS = ("name", "group", "renamed_from", "timezone", "ping")


@dataclass(frozen=True)
class Line:
    """One job."""

    path: str
    number: int
    time: str
    user: str | None
    command: str
    stdin: str | None
    env: dict[str, str]
    options: dict[str, object]
    mails_only_failures: bool


@dataclass
class Reading:
    """What was found in some files. Errors and remarks each have a path, a line and a sentence."""

    lines: list[Line] = field(default_factory=list)
    errors: list[tuple[str, int, str]] = field(default_factory=list)
    remarks: list[tuple[str, int, str]] = field(default_factory=list)


def parse(text: str, path: str, dialect: Dialect, *, system: bool, into: Reading) -> None:
    lines: list[Line] = []
    env: dict[str, str] = {}
    options: dict[str, object] = {}
    options_at = 0
    for number, line in enumerate(re.split(r"\r\n|\n|\r", text), 1):
        line = line.lstrip().lstrip("\ufeff")
        try:
            if comment := _OPTIONS.match(line):
                options, options_at = options | _read_options(comment[1]), number
            elif _DISABLED_JOB.match(line):
                options = {}
            elif not line or line.startswith("#"):
                pass
            elif setting := _SETTING.fullmatch(line):
                name = setting[1] or setting[2] or setting[3]
                env = {**env, name: _unquote(setting[4].rstrip(), dialect)}
                if name == "PATH" and re.search(r"[$~]", env[name]):
                    into.remarks.append((path, number, "nothing in PATH is expanded; write it out"))
            else:
                given, options = options, {}
                job = Line(path, number, "", None, line, None, env, given, False)
                lines.append(_read_job(job, dialect, system))
                if lines[-1].stdin and may_be_cut_short(lines[-1].command, lines[-1].stdin):
                    into.remarks.append((path, number, BARE_PERCENT))
        except InvalidScheduleError as error:
            into.errors.append((path, number, str(error)))
    if options:
        into.remarks.append((path, options_at, "no job follows these options"))
    into.lines += [replace(it, env=env) for it in lines] if dialect == "supercronic" else lines


def _unquote(value: str, dialect: Dialect) -> str:
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        return value[1:-1]
    if value.startswith(("'", '"')) and dialect == "cron":
        raise InvalidScheduleError(
            "the value starts with a quote and does not end with it; close the quote, and put "
            "any comment on a line of its own"
        )
    return value


def _read_options(text: str) -> dict[str, object]:
    usage = "write options as in `# zenzip: name=backup timeout=2h`"
    try:
        words = shlex.split(re.sub(r"\s+#\s.*", "", text))
    except ValueError:
        raise InvalidScheduleError(f"a quote is not closed; {usage}") from None
    options: dict[str, object] = {}
    for name, is_pair, value in (word.partition("=") for word in words):
        if not (is_pair and value and name.replace("-", "_").isidentifier()):
            raise InvalidScheduleError(f"{usage}, with quotes around a value that has spaces")
        name, value = name.replace("-", "_"), value.rstrip(",")
        if name in options:
            raise InvalidScheduleError(f"{name} is given twice; keep one")
        spelling = {"inf": "Infinity", "true": "true", "false": "false"}.get(value.lower(), value)
        try:
            options[name] = value if name in _TEXT_OPTIONS else json.loads(spelling)
        except (ValueError, RecursionError):
            options[name] = value
    return options


def _read_job(job: Line, dialect: Dialect, system: bool) -> Line:
    """Takes the parts out of `job.command`, which is the whole line."""
    # cronie does not log a line that starts with a dash.
    text = job.command.removeprefix("-")
    count = 1 if text.startswith("@") else _count_fields(text.split(None, 7), dialect)
    words = text.split(None, count + system)
    if len(words) <= count + system:
        need = "a user and a command" if system else "a command"
        raise InvalidScheduleError(f"the time must be followed by {need}")
    command, stdin = words[-1], None
    only_failures = re.match(r"-n\s+", command) if dialect == "cron" else None
    if dialect == "cron":
        command, stdin = split_input(command[only_failures.end() if only_failures else 0 :])
    return replace(
        job,
        time=" ".join(words[:count]),
        user=words[count] if system else None,
        command=command.rstrip(" \t") if not command.rstrip().endswith("\\") else command,
        stdin=stdin,
        mails_only_failures=bool(only_failures),
    )


def _count_fields(words: list[str], dialect: Dialect) -> int:
    count = next((at for at, word in enumerate(words) if not _FIELD.fullmatch(word)), len(words))
    if count == 0 and not re.match(r"[0-9*]", "".join(words[:1])):
        exported = "; remove `export`" if words[:1] == ["export"] else ""
        raise InvalidScheduleError(
            "it is neither a job, a NAME=value setting nor a comment"
            + (exported or "; a job starts with its time, and takes one line")
        )
    if count < 5:
        is_pasted = re.search("[\u2010-\u2015\u2212]", "".join(words[count : count + 1]))
        raise InvalidScheduleError(
            f"the {_FIVE[count]} field "
            + ("has a typographic dash; type -" if is_pasted else "is missing or not understood")
            + f"; a job starts with five fields: {', '.join(_FIVE)}"
        )
    if count >= 7 and _YEARS.fullmatch(words[6]):
        return 7
    # A program may have a name such as `w` or `dec`.
    is_name = count > 5 and words[5].isalpha()
    if count == 5 or (is_name and (len(words) == 6 or not _is_weekday(words[5]))):
        return 5
    if dialect == "supercronic" and _YEARS.fullmatch(words[5]):
        return 6
    raise InvalidScheduleError(
        "six time fields are ambiguous, since the extra one could be seconds or a year; write "
        "five, or seven with seconds first and the year (or *) last"
    )


def _is_weekday(word: str) -> bool:
    return word[:3].lower() in ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
