"""Loads the handlers in the user's script without running its main program."""

import ast
import sys
import tokenize
from collections.abc import Iterator
from types import ModuleType

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


def _parse(path: str) -> ast.Module:
    with tokenize.open(path) as source:
        return ast.parse(source.read(), path)


def guarded_lines(path: str) -> list[range]:
    """The lines under `if __name__ == "__main__"`."""
    guards = (it for it in _parse(path).body if isinstance(it, ast.If))
    return [
        range(guard.lineno, (guard.body[-1].end_lineno or 0) + 1)
        for guard in guards
        if ast.unparse(guard.test) == "__name__ == '__main__'"
    ]


def _definitions_in(statement: ast.stmt) -> Iterator[ast.stmt]:
    if isinstance(statement, _DEFINITIONS):
        yield statement
    elif isinstance(statement, ast.With | ast.Try):
        for inner in statement.body:
            yield from _definitions_in(inner)
    elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
        try:
            ast.literal_eval(statement.value)
        except ValueError:
            return
        yield statement


def load(path: str, package: str | None, started_on: int | None) -> None:
    """Runs it as `__main__`. From line `started_on`, only definitions and constants are run."""
    tree = _parse(path)
    is_main_program = [
        started_on is not None and (it.end_lineno or 0) >= started_on for it in tree.body
    ]
    tree.body = [
        kept
        for statement, is_main in zip(tree.body, is_main_program, strict=True)
        for kept in (_definitions_in(statement) if is_main else [statement])
    ]
    # `multiprocessing` uses this name too. Code under a main guard does not run with it.
    script = sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__mp_main__")
    script.__file__, script.__package__ = path, package
    exec(compile(tree, path, "exec"), vars(script))
