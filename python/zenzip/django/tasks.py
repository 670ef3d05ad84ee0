"""A backend for `django.tasks`, which needs Django 6. Each task is a one-off of a named handler."""

from __future__ import annotations

import inspect
import re
import sys
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from typing import Any
from weakref import WeakSet

from asgiref.sync import sync_to_async
from django.conf import settings
from django.tasks import task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import Task, TaskContext, TaskError, TaskResult, TaskResultStatus
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import autodiscover_modules

from zenzip._app import App
from zenzip._tick import Tick
from zenzip._tracebacks import format_error
from zenzip.django._site import get_client
from zenzip.errors import UnknownRunError
from zenzip.values import Attempt, Run

_STATUSES = {
    "pending": TaskResultStatus.READY,
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
}

# Every task that the site's code has defined, by its path. Nothing is imported by a stored name.
_defined: dict[str, Task[Any, Any]] = {}
_workers = WeakSet[App]()


class Backend(BaseTaskBackend):
    """Its `OPTIONS` are those of `enqueue`, and `MODULES`, which define tasks that apps do not."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True

    def validate_task(self, task: Task[Any, Any]) -> None:
        """Django calls it as each task is defined."""
        super().validate_task(task)
        if _defined.setdefault(task.module_path, task) is task:
            for app in list(_workers):
                _serve(app, task)

    def enqueue(self, task: Task[Any, Any], args: Any, kwargs: Any) -> TaskResult[Any, Any]:
        self.validate_task(task)
        call = {
            "args": normalize_json(args),
            "kwargs": normalize_json(kwargs),
            "backend": self.alias,
            "queue": task.queue_name,
            "enqueued_at": datetime.now(UTC).isoformat(),
        }
        options: Any = {key.lower(): it for key, it in self.options.items() if key != "MODULES"}
        at = task.run_after
        if at is not None:
            options["at"] = at if timezone.is_aware(at) else timezone.make_aware(at)
            call["run_after"] = options["at"].isoformat()
        run = get_client().enqueue(task.module_path, args=call, keep_result=True, **options)
        result = _result(task, run, [])
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult[Any, Any]:
        try:
            run = get_client().run(result_id)
            attempts = get_client().attempts(run.id)
        except UnknownRunError:
            raise TaskResultDoesNotExist(result_id) from None
        if run.schedule not in _defined:
            _import_tasks()
        if run.cause != "enqueued" or run.schedule not in _defined or "queue" not in run.args:
            raise TaskResultDoesNotExist(result_id)
        return _result(_as_enqueued(_defined[run.schedule], run), run, attempts)


def serve_tasks(app: App) -> None:
    """Gives the app a handler for each task, now and as more are defined."""
    _import_tasks()
    _workers.add(app)
    for task in list(_defined.values()):
        _serve(app, task)


def _import_tasks() -> None:
    autodiscover_modules("tasks")
    for backend in task_backends.all():
        for name in backend.options.get("MODULES", ()) if isinstance(backend, Backend) else ():
            import_module(name)


def _serve(app: App, task: Task[Any, Any]) -> None:
    run = _run_async if inspect.iscoroutinefunction(task.func) else _run
    handler = partial(run, task)
    handler.is_task = True  # type: ignore[attr-defined]
    app.handler(task.module_path, handler, replace=True)


def _run(task: Task[Any, Any], tick: Tick) -> object:
    result = _begin(task, tick.app.run(tick.run_id), tick.app.attempts(tick.run_id))
    try:
        _set(result, _return_value=normalize_json(task.func(*_arguments(result), **result.kwargs)))
    except Exception as error:
        _end(result, error)
        raise
    _end(result, None)
    return result.return_value


async def _run_async(task: Task[Any, Any], tick: Tick) -> object:
    calls = tick.app.aio
    run, attempts = await calls.run(tick.run_id), await calls.attempts(tick.run_id)
    result = await sync_to_async(_begin)(task, run, attempts)
    try:
        returned = await task.func(*_arguments(result), **result.kwargs)
        _set(result, _return_value=normalize_json(returned))
    except Exception as error:
        await sync_to_async(_end)(result, error)
        raise
    await sync_to_async(_end)(result, None)
    return result.return_value


def _begin(task: Task[Any, Any], run: Run, attempts: list[Attempt]) -> TaskResult[Any, Any]:
    result = _result(_as_enqueued(task, run), run, attempts)
    task_started.send(Backend, task_result=result)
    return result


def _arguments(result: TaskResult[Any, Any]) -> list[Any]:
    return [*[TaskContext(task_result=result)] * result.task.takes_context, *result.args]


def _end(result: TaskResult[Any, Any], error: Exception | None) -> None:
    status = TaskResultStatus.SUCCESSFUL if error is None else TaskResultStatus.FAILED
    _set(result, status=status, finished_at=timezone.now())
    if error is not None:
        result.errors.append(_error(format_error(error)))
    task_finished.send(Backend, task_result=result)


def _set(result: TaskResult[Any, Any], **fields: object) -> None:
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def _as_enqueued(task: Task[Any, Any], run: Run) -> Task[Any, Any]:
    given = run.args
    run_after = _shown(datetime.fromisoformat(given["run_after"])) if "run_after" in given else None
    return task.using(backend=given["backend"], queue_name=given["queue"], run_after=run_after)


def _shown(moment: datetime | None) -> datetime | None:
    return timezone.make_naive(moment) if moment and not settings.USE_TZ else moment


def _result(task: Task[Any, Any], run: Run, attempts: list[Attempt]) -> TaskResult[Any, Any]:
    errors = [it.error for it in attempts if it.state == "failed" and it.error]
    result: TaskResult[Any, Any] = TaskResult(
        task=task,
        id=str(run.id),
        status=_STATUSES.get(run.state, TaskResultStatus.FAILED),
        enqueued_at=_shown(datetime.fromisoformat(run.args["enqueued_at"])),
        started_at=_shown(attempts[0].started_at if attempts else None),
        last_attempted_at=_shown(run.started_at),
        finished_at=_shown(run.finished_at),
        args=run.args["args"],
        kwargs=run.args["kwargs"],
        backend=task.backend,
        errors=list(map(_error, errors or ([run.error] if run.finished and run.error else []))),
        worker_ids=[f"{it.host}:{it.pid}" for it in attempts],
    )
    _set(result, _return_value=run.result)
    return result


def _error(traceback: str) -> TaskError:
    """Django imports the class by its path, so only one that is loaded already is named."""
    ending = re.split(r"^  File .*$", traceback, flags=re.MULTILINE)[-1]
    found = re.search(r"^([\w.]+)(:|$)", ending, re.MULTILINE)
    module, _, name = (found[1] if found else "").rpartition(".")
    kind = vars(sys.modules.get(module or "builtins") or sys).get(name)
    is_known = isinstance(kind, type) and issubclass(kind, BaseException)
    path = f"{module or 'builtins'}.{name}" if is_known else "builtins.Exception"
    return TaskError(exception_class_path=path, traceback=traceback)
