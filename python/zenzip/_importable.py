"""Names a function so that a fresh interpreter can find it again."""

import sys
from functools import reduce

from zenzip.errors import InvalidScheduleError


def reference(function: object) -> tuple[str, str] | None:
    """Its module and qualified name, if importing the one gives the other."""
    module_name = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", "<none>")
    module = sys.modules.get(module_name or "")
    is_bound = not isinstance(getattr(function, "__self__", module), type | type(sys))
    has_source = getattr(module, "__spec__", None) or getattr(module, "__file__", "<")[0] != "<"
    if module_name is None or not has_source or is_bound or "<" in name:
        return None
    return module_name, name


def require(function: object, schedule: str) -> tuple[str, str]:
    if found := reference(function):
        return found
    raise InvalidScheduleError(
        f"schedule {schedule!r}: isolation='process' needs an importable handler, and "
        f"{function!r:.200} is not; use a function at the top level of a module or script, "
        "rather than a lambda, a nested function or a bound method"
    )


def resolve(module: object, name: str) -> object:
    return reduce(getattr, name.split("."), module)
