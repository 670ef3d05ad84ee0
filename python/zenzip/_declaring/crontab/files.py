"""Finds and reads crontab files, and tells when one is only half written."""

import os
import re
import stat
from collections.abc import Sequence

from zenzip import _core
from zenzip._declaring.crontab.syntax import Reading

_LARGEST = 16 << 20


def read_all(paths: Sequence[str], into: Reading) -> dict[str, str]:
    """The text of each file. Bytes that are not UTF-8 reach the command as they are."""
    texts = {}
    for path in [file for given in paths for file in _files_at(given, into)]:
        try:
            with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
                text, status = file.read(_LARGEST + 1), os.fstat(file.fileno())
        except OSError as error:
            into.errors.append((path, 0, f"it cannot be read: {error.strerror}"))
            continue
        if "\0" in text:
            into.errors.append((path, 0, "it has NUL bytes, as UTF-16 does; save it as UTF-8"))
        elif len(text) > _LARGEST:
            into.errors.append((path, 0, "a crontab is 16 MiB at most"))
        elif has_user_column(path) and (status.st_uid != 0 or status.st_mode & 0o022):
            why = "cron runs it only if root owns it, and nobody else may write it"
            into.remarks.append((path, 0, f"it is left out; {why}"))
        else:
            texts[path] = text
            if status.st_mode & 0o002 and stat.S_ISREG(status.st_mode) and os.name == "posix":
                into.remarks.append((path, 0, "any user may write it, and so run commands here"))
    return texts


def _files_at(path: str, into: Reading) -> list[str]:
    try:
        names = sorted(os.listdir(path))
    except OSError:
        return [path]
    files = []
    for name in names:
        file = os.path.join(path, name)
        if name.startswith(".") or not os.path.isfile(file):
            continue
        if re.fullmatch(r"[A-Za-z0-9_-]+", name):
            files.append(file)
        else:
            why = "in a folder, cron reads only names of letters, digits, - and _"
            into.remarks.append((file, 0, f"it is left out; {why}"))
    return files


def has_user_column(path: str) -> bool:
    path = os.path.abspath(path)
    return path == "/etc/crontab" or os.path.dirname(path) == "/etc/cron.d"


def being_written(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return [path for path in new if new[path] != old.get(path) and _core.is_being_written(path)]


def cut_short(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """The files that have become empty, or have lost the newline that they ended with."""
    return [
        path
        for path, text in new.items()
        if (old.get(path) and not text) or (old.get(path, "")[-1:] == "\n" != text[-1:])
    ]
