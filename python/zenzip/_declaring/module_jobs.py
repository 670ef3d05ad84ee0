"""Reads the jobs in a module's `cron` dict."""

import importlib
from collections.abc import Container, Iterator, Mapping
from types import ModuleType

from zenzip import _core
from zenzip._declaring.handlers import Function
from zenzip.errors import InvalidScheduleError


def read_jobs(
    declarer: _core.Declarer, module: str | ModuleType, prefix: str | None
) -> Iterator[tuple[_core.Declaration, Function]]:
    """Checks each job, and yields it with its handler."""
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
    for key, job in jobs.items():
        yield _read_job(declarer, prefix, key, job, jobs)


def _read_job(
    declarer: _core.Declarer, prefix: str, key: object, job: object, siblings: Container[str]
) -> tuple[_core.Declaration, Function]:
    name = f"{prefix}:{key}"
    if not isinstance(key, str) or not key.strip():
        raise InvalidScheduleError(f"schedule {name!r}: a job's name must be a string")
    if not isinstance(job, Mapping) or "run" not in job:
        # A mapping's values are not shown, since `ping` is a secret.
        found = f"has only {list(job)!r:.200}" if isinstance(job, Mapping) else f"is {job!r:.200}"
        raise InvalidScheduleError(
            f"schedule {name!r}: a job must be a mapping with 'run', the function to call, "
            f"such as {{'every': 'day', 'run': cleanup}}; this {found}"
        )
    options = {option: value for option, value in job.items() if option != "run"}
    if isinstance(after := options.get("after"), str | list | tuple):
        names = [after] if isinstance(after, str) else after
        options["after"] = [f"{prefix}:{it}" if str(it) in siblings else it for it in names]
    return declarer.declare(name, None, options, "module"), job["run"]
