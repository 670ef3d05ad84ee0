"""Everything that an app has been told to run."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from types import ModuleType
from typing import TypeAlias

from zenzip import _core, _importable
from zenzip._handlers import Function, Handler, Wrapper
from zenzip.errors import InvalidScheduleError

Entry: TypeAlias = tuple[_core.Declaration, Handler]
Publish: TypeAlias = Callable[[Iterable[tuple[_core.Declaration, bool]], dict[str, bool]], None]


def no_handler(name: str) -> InvalidScheduleError:
    return InvalidScheduleError(
        f"schedule {name!r}: it has no handler; pass a function (without calling it), "
        "or use schedule as a decorator"
    )


class Catalog:
    def __init__(self, declarer: _core.Declarer) -> None:
        self._declarer = declarer
        self._declarations: list[_core.Declaration] = []
        self._latest: Handler | None = None
        self.declared: dict[str, Handler] = {}
        self.named: dict[str, Handler] = {}
        self.wrappers: tuple[Wrapper, ...] = ()
        self.awaiting_handler: set[str] = set()
        self.has_async = False

    def entry(self, declaration: _core.Declaration, function: Function) -> Entry:
        if self._latest is None or self._latest.function is not function:
            self._latest = Handler(function, f"schedule {declaration.name!r}")
        if declaration.isolated:
            _importable.require(function, declaration.name, being_defined=True)
        return declaration, self._latest

    def module_entries(self, module: str | ModuleType, prefix: str | None) -> list[Entry]:
        """Checks every job in a module's `cron` dict."""
        if isinstance(module, str):
            module = importlib.import_module(module)
        prefix = prefix or getattr(module, "__name__", None)
        if prefix is None:
            raise InvalidScheduleError(f"include takes a module or its name, not {module!r:.200}")
        jobs = getattr(module, "cron", None)
        if not isinstance(jobs, Mapping):
            found = "has no cron attribute" if jobs is None else f"has cron = {jobs!r:.200}"
            raise InvalidScheduleError(
                f"module {prefix!r} {found}; it must be a mapping (dict) of job names to options"
            )
        return [self._job_entry(prefix, key, job) for key, job in jobs.items()]

    def _job_entry(self, prefix: str, key: object, job: object) -> Entry:
        name = f"{prefix}:{key}"
        if not isinstance(key, str) or not key.strip():
            raise InvalidScheduleError(f"schedule {name!r}: a job's name must be a string")
        if not isinstance(job, Mapping) or "run" not in job:
            raise InvalidScheduleError(
                f"schedule {name!r}: a job must be a mapping with 'run', the function to call, "
                f"such as {{'every': 'day', 'run': cleanup}}; this is {job!r:.200}"
            )
        options = {option: value for option, value in job.items() if option != "run"}
        return self.entry(self._declarer.declare(name, None, options, "module"), job["run"])

    def add(self, entries: list[Entry], publish: Publish | None) -> None:
        """Registers all of them or none. `publish` tells an engine that is already running."""
        for declaration, _ in entries:
            if declaration.name in self.declared:
                raise InvalidScheduleError(
                    f"schedule {declaration.name!r}: duplicate name, already declared in this "
                    "app; give each schedule its own"
                )
        # Handlers come first, since a published schedule can fire at once.
        for declaration, handler in entries:
            self.declared[declaration.name] = handler
            self._declarations.append(declaration)
            self.has_async |= handler.is_async
        try:
            if publish is not None:
                publish([(it, handler.is_async) for it, handler in entries], {})
        except BaseException:
            for declaration, _ in entries:
                self.forget(declaration.name)
            raise

    def forget(self, name: str) -> None:
        self._declarations = [it for it in self._declarations if it.name != name]
        del self.declared[name]

    def name_handler(self, name: str, function: Function, publish: Publish | None) -> None:
        if name in self.named:
            raise InvalidScheduleError(f"handler {name!r}: duplicate name; give each its own")
        handler = self.named[name] = Handler(function, f"handler {name!r}")
        self.has_async |= handler.is_async
        try:
            if publish is not None:
                publish([], {name: handler.is_async})
        except BaseException:
            del self.named[name]
            raise

    def roster(self) -> tuple[Iterator[tuple[_core.Declaration, bool]], dict[str, bool]]:
        """What an engine is started with."""
        for name in self.awaiting_handler - self.declared.keys():
            raise no_handler(name)
        for declaration in filter(attrgetter("isolated"), self._declarations):
            _importable.require(self.declared[declaration.name].function, declaration.name)
        declared = ((it, self.declared[it.name].is_async) for it in self._declarations)
        return declared, {name: handler.is_async for name, handler in self.named.items()}
