"""Names a function so that a fresh interpreter finds that very function again."""

import os
import sys
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

from zenzip._declaring import script
from zenzip._hosts import interpreter
from zenzip.errors import InvalidScheduleError


class Reference(NamedTuple):
    module: str
    path: str | None
    name: str
    depth: int
    """How many decorators to unwrap, from the object of that name, to reach the function."""

    def find_in(self, module: object) -> Any:
        return list(_layers(reduce(getattr, self.name.split("."), module)))[self.depth]


def _layers(function: object) -> Iterator[object]:
    for _ in range(100):
        yield function
        if (function := getattr(function, "__wrapped__", None)) is None:
            return


def reference(function: object, *, being_defined: bool = False) -> Reference | None:
    """How a fresh interpreter can find the function, or `None` if it cannot.

    Pass `being_defined` from a decorator, where the function's name is not bound yet.
    """
    module_name = getattr(function, "__module__", None) or ""
    name = getattr(function, "__qualname__", "<none>")
    module = sys.modules.get(module_name)
    path = getattr(module, "__file__", None) or "<none>"
    is_bound = not isinstance(getattr(function, "__self__", module), type | type(sys))
    if is_bound or "<" in name or (path[0] == "<" and not getattr(module, "__spec__", None)):
        return None
    if module_name == "__main__" and script.is_unsafe_to_import:
        return None
    code = getattr(list(_layers(function))[-1], "__code__", None)
    if (
        code
        and module_name == "__main__"
        and any(code.co_firstlineno in it for it in script.guarded_lines(path))
    ):
        return None

    file = None if path[0] == "<" else os.path.abspath(path)
    named = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
    if function in (layers := list(_layers(named))):
        return Reference(module_name, file, name, layers.index(function))
    is_wrapper_of_named = named is not None and named in islice(_layers(function), 1, None)
    is_found = being_defined and not is_wrapper_of_named
    return Reference(module_name, file, name, 0) if is_found else None


def require(function: object, schedule: str, *, being_defined: bool = False) -> Reference:
    if interpreter.find() is None:
        need = (
            "a Python interpreter to start, and this program has none, as when PyInstaller has "
            "frozen it; leave isolation out, or run the program with python"
        )
    elif found := reference(function, being_defined=being_defined):
        return found
    elif getattr(function, "__module__", None) == "__main__" and script.is_unsafe_to_import:
        need = f"an importable handler, but {script.NEEDS_GUARD}"
    else:
        need = (
            f"an importable handler, and {function!r:.200} is not; use a function with a name of "
            "its own at the top level of a module or script, outside any main guard, and not a "
            "lambda or a bound method"
        )
    raise InvalidScheduleError(f"schedule {schedule!r}: isolation='process' needs {need}")
