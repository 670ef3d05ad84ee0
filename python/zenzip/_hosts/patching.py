"""Notices calls to a function of another library, without importing that library."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial, reduce, wraps
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

# What to do to each module once it has been imported.
_patches: dict[str, Callable[[ModuleType], None]] = {}


def call_before(module: str, function: str, callback: Callable[[], None]) -> None:
    """`function` may be `Class.method`. If the library has no such name, nothing changes."""
    patch = partial(_patch, function, callback)
    if loaded := sys.modules.get(module):
        return patch(loaded)
    _patches[module] = patch
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _patch(function: str, callback: Callable[[], None], module: ModuleType) -> None:
    *path, name = function.split(".")
    try:
        owner = reduce(getattr, path, module)
        original = getattr(owner, name)
    except AttributeError:
        return

    @wraps(original)
    def patched(*args: object, **keywords: object) -> object:
        callback()
        return original(*args, **keywords)

    setattr(owner, name, patched)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _patches:
            return None
        others = (it for it in sys.meta_path if it is not self and hasattr(it, "find_spec"))
        spec = next(filter(None, (it.find_spec(name, path, target) for it in others)), None)
        if spec is not None:
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's own loader until the module is run."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _patches[self._spec.name](module)


_FINDER = _Finder()
