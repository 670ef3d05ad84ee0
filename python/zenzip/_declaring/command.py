"""A command as a handler. `_children` runs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn, TypeAlias

from zenzip.errors import InvalidScheduleError

if TYPE_CHECKING:
    from pwd import struct_passwd

_Word: TypeAlias = "str | os.PathLike[str]"


class Mail(NamedTuple):
    """Where a crontab line's output goes."""

    to: str
    sender: str | None
    only_on_failure: bool


class Command:
    """A handler that runs a program. Exit status 0 is success. It is never stored or shown.

    Args:
        command: Text for the shell, or a list of the program and its arguments.
        cwd: The folder to run it in. By default this process's.
        env: Variables to add to those of this process.
        user: The name of the user to run it as, with that user's groups and `HOME`.
        stdin: Its standard input. By default that is empty.
    """

    __slots__ = ("command", "cwd", "env", "mail", "stdin", "user")

    def __init__(
        self,
        command: _Word | Sequence[_Word],
        *,
        cwd: _Word | None = None,
        env: Mapping[str, _Word] | None = None,
        user: str | None = None,
        stdin: str | bytes | None = None,
    ) -> None:
        self.command: str | list[str]
        if isinstance(command, str):
            self.command = _text(command, "the command")
        else:
            words = command if isinstance(command, list | tuple) else [command]
            self.command = [_text(word, "each word of the command") for word in words]
        if not "".join(
            self.command[:1] if isinstance(self.command, list) else self.command
        ).strip():
            raise InvalidScheduleError("Command: the command is empty")
        if not isinstance(env, Mapping | None):
            raise InvalidScheduleError("Command: env must be a mapping of names to strings")
        if not isinstance(stdin, str | bytes | None):
            raise InvalidScheduleError("Command: stdin must be the text or bytes to send")
        self.cwd = None if cwd is None else _text(cwd, "cwd")
        self.env = {_name(it): _text(value, f"env[{it!r}]") for it, value in (env or {}).items()}
        self.user = None if user is None else account(_text(user, "user")).pw_name
        self.stdin = stdin.encode(errors="surrogateescape") if isinstance(stdin, str) else stdin
        self.mail: Mail | None = None

    def __call__(self) -> NoReturn:
        raise TypeError("a Command is not called; give it to app.schedule or app.handler as it is")

    def __repr__(self) -> str:
        return "Command(...)"


def account(user: str) -> struct_passwd:
    """Raises unless this process can run programs as that user."""
    if sys.platform == "win32":
        raise InvalidScheduleError("a command cannot run as another user on Windows")
    import pwd

    try:
        found = pwd.getpwnam(user)
    except KeyError:
        raise InvalidScheduleError(f"there is no user {user!r:.40} on this machine") from None
    if os.geteuid() not in (0, found.pw_uid):
        raise InvalidScheduleError(
            f"only root can run a command as {user!r}; run zenzip as root, or as that user"
        )
    return found


def _text(value: object, what: str) -> str:
    """The error does not show the value, which may hold a password."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise InvalidScheduleError(f"Command: {what} must be a string, not {type(value).__name__}")
    if "\0" in text:
        raise InvalidScheduleError(f"Command: {what} cannot hold a NUL character")
    return text


def _name(name: object) -> str:
    text = _text(name, "each name in env")
    if not text or "=" in text:
        raise InvalidScheduleError("Command: a name in env cannot be empty, or hold '='")
    return text
