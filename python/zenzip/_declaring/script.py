"""Whether a child process can import the main script without running its main program."""

import sys
from functools import cache

from zenzip._hosts import patching, stack
from zenzip.errors import ZenzipError

NEEDS_GUARD = (
    "the script starts its app and has no main guard, so a child process that imports it would "
    "run the whole program again; move start() or `with app`, and all that follows, under "
    '`if __name__ == "__main__":`'
)

# Set once the script has started an app in a way that its import would repeat.
is_unsafe_to_import = False


def is_running_without_guard() -> bool:
    """Whether the script's top level is on the stack, and never tests for `"__main__"`."""
    script = vars(sys.modules["__main__"])
    top_levels = filter(stack.is_top_level, stack.frames())
    codes = [frame.f_code for frame in top_levels if frame.f_globals is script]
    return bool(codes) and not any(
        "__name__" in code.co_names and "__main__" in code.co_consts for code in codes
    )


def note_start() -> None:
    """Call it when an app is started by a call that returns, unlike `run_forever()`."""
    global is_unsafe_to_import
    if not is_unsafe_to_import and is_running_without_guard():
        is_unsafe_to_import = True
        if _is_imported_by_multiprocessing():
            patching.call_before("multiprocessing.spawn", "get_preparation_data", _refuse_child)


def _is_imported_by_multiprocessing() -> bool:
    main = sys.modules["__main__"]
    if getattr(sys, "frozen", False):
        return False
    if spec := getattr(main, "__spec__", None):
        return bool(spec.name.rpartition(".")[2] != "__main__")
    return hasattr(main, "__file__")


def _refuse_child() -> None:
    """Raised in the child instead, it would make a pool start new workers for ever."""
    raise ZenzipError(f"multiprocessing cannot start a process: {NEEDS_GUARD}")


@cache
def guarded_lines(path: str) -> list[range]:
    """The lines under `if __name__ == "__main__"`, or none if the file cannot be read."""
    # Importing `ast` is slow, and few apps need it.
    import ast

    try:
        with open(path, "rb") as source:
            statements = ast.parse(source.read(), path).body
    except (OSError, SyntaxError, ValueError):
        return []
    return [
        range(it.lineno, (it.body[-1].end_lineno or 0) + 1)
        for it in statements
        if isinstance(it, ast.If) and ast.unparse(it.test) == "__name__ == '__main__'"
    ]
