"""The schedules, named handlers and wrappers that an app has declared."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Protocol, TypeAlias

from zenzip import _core
from zenzip._declaring.command import Command
from zenzip._declaring.handlers import Function, Handler
from zenzip._declaring.wrappers import Wrapper
from zenzip.errors import InvalidScheduleError

Entry: TypeAlias = tuple[_core.Declaration, Handler]


class Publisher(Protocol):
    """Passes changes on to the app's engine. It does nothing while the app is not started."""

    def publish(self, entries: Sequence[Entry], named: dict[str, Handler]) -> None: ...
    def replace(self, dropped: Sequence[str], entries: Sequence[Entry]) -> None: ...
    def listen(self, kind: str, is_listening: bool) -> None: ...


class Source(Protocol):
    """Files that declare schedules, and may change."""

    paths: list[str]
    problem: str | None

    def reload(self, registry: Registry, publisher: Publisher, *, is_announced: bool) -> bool: ...


def no_handler(name: str) -> InvalidScheduleError:
    return InvalidScheduleError(
        f"schedule {name!r}: it has no handler; pass a function (without calling it), "
        "or use schedule as a decorator"
    )


def _is_in_notebook() -> bool:
    from zenzip._hosts import notebooks

    return notebooks.cell_namespace() is not None


def _require_importable(function: Function, schedule: str, *, being_defined: bool = False) -> None:
    from zenzip._declaring import references

    if not isinstance(function, Command):
        references.require(function, schedule, being_defined=being_defined)


class Registry:
    """Hold `lock` to change it. A start holds the lock too, so that it misses no declaration."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._declarations: list[_core.Declaration] = []
        self._latest: Handler | None = None
        self.declared: dict[str, Handler] = {}
        # Of schedules that are no longer declared. A run may have been claimed just before.
        self.retired: dict[str, Handler] = {}
        # The names that each included module has declared, by the module's name and by its prefix.
        # If false, handlers that ask for a process of their own run in this one.
        self.isolates = True
        self.modules: dict[str, list[str]] = {}
        self.crontabs: list[Source] = []
        self.named: dict[str, Handler] = {}
        # For each kind of run event that has any.
        self.listeners: dict[str, tuple[Handler, ...]] = {}
        self.ping_urls: dict[str, str] = {}
        self.wrappers: tuple[Wrapper, ...] = ()
        self.awaiting_handler: set[str] = set()
        self.has_async = self.has_commands = False

    def entry(self, declaration: _core.Declaration, function: Function) -> Entry:
        """Checks the handler. Consecutive schedules with one function share its `Handler`."""
        if self._latest is None or self._latest.function is not function:
            self._latest = Handler(function, f"schedule {declaration.name!r}")
        if declaration.isolated:
            _require_importable(function, declaration.name, being_defined=True)
        return declaration, self._latest

    def add(
        self,
        entries: list[Entry],
        publisher: Publisher,
        *,
        replace: bool = False,
        dropped: Sequence[str] = (),
    ) -> None:
        """Registers all of them or none. If they replace others, `dropped` go too."""
        if dropped and replace:
            return self.replace(list(dropped), entries, publisher)
        for declaration, _ in entries:
            if declaration.name in self.declared:
                if not (replace or _is_in_notebook()):
                    raise InvalidScheduleError(
                        f"schedule {declaration.name!r}: duplicate name, already declared in this "
                        "app; give each schedule its own, or pass replace=True"
                    )
                return self.replace(list(dropped), entries, publisher)
        # Handlers come first, since a published schedule can fire at once.
        self._remember(entries)
        try:
            publisher.publish(entries, {})
        except BaseException:
            self._forget({declaration.name for declaration, _ in entries})
            raise

    def replace(self, dropped: list[str], entries: list[Entry], publisher: Publisher) -> None:
        """Drops schedules, and puts `entries` in place of any with their names. All or nothing."""
        before = self._declarations, self.declared.copy(), self.ping_urls.copy()
        self._forget({*dropped, *(declaration.name for declaration, _ in entries)})
        self._remember(entries)
        try:
            publisher.replace(dropped, entries)
        except BaseException:
            self._declarations, self.declared, self.ping_urls = before
            raise

    def _remember(self, entries: list[Entry]) -> None:
        for declaration, handler in entries:
            self.declared[declaration.name] = handler
            self._declarations.append(declaration)
            if url := declaration.ping:
                self.ping_urls[declaration.name] = url
            self._note_kind(handler)

    def _note_kind(self, handler: Handler) -> None:
        self.has_async |= handler.is_async
        self.has_commands |= handler.command is not None

    def _forget(self, names: set[str]) -> None:
        self._declarations = [it for it in self._declarations if it.name not in names]
        for name in names & self.declared.keys():
            self.retired[name] = self.declared[name]
            del self.declared[name]
            self.ping_urls.pop(name, None)

    def name_handler(
        self, name: str, function: Function, publisher: Publisher, *, replace: bool
    ) -> None:
        old = self.named.get(name)
        if old and not (replace or _is_in_notebook()):
            raise InvalidScheduleError(
                f"handler {name!r}: duplicate name; give each its own, or pass replace=True"
            )
        handler = self.named[name] = Handler(function, f"handler {name!r}")
        self._note_kind(handler)
        try:
            publisher.publish([], {name: handler})
        except BaseException:
            self.named.pop(name) if old is None else self.named.update({name: old})
            raise

    @contextmanager
    def restored_afterwards(self) -> Iterator[None]:
        """Forgets what is declared inside it, and the app must be stopped at its end."""
        before = {
            name: type(it)(it)
            for name, it in vars(self).items()
            if isinstance(it, list | dict | tuple)
        }
        try:
            yield
        finally:
            vars(self).update(before)

    def check_isolated(self, schedule: str, handler: str) -> None:
        """Raises if a child process could not import the handler of that name."""
        if known := self.named.get(handler):
            _require_importable(known.function, schedule)

    def checked_entries(self) -> Iterator[Entry]:
        """Every declared schedule, after the checks that have to wait for the start."""
        for name in self.awaiting_handler - self.declared.keys():
            raise no_handler(name)
        for declaration in filter(attrgetter("isolated"), self._declarations):
            _require_importable(self.declared[declaration.name].function, declaration.name)
        _core.refuse_cycles(list(filter(attrgetter("follows_others"), self._declarations)))
        return ((it, self.declared[it.name]) for it in self._declarations)
