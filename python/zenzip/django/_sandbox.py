"""Under a test runner, gives each test a store in memory in place of the real one."""

import os
import sys
from functools import cache, wraps
from typing import Any

from django.conf import settings

from zenzip import _core
from zenzip.django import _settings


class _Sandbox:
    def __init__(self) -> None:
        self.store: _core.Store | None = None
        self.pytest_test = ""
        # Between the first test of a `TestCase` class and its clean-up.
        self.is_in_class = False


_sandbox = _Sandbox()


def is_testing() -> bool:
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    # The test command imports the site before it sets anything up.
    is_test_command = sys.argv[1:2] == ["test"]
    return hasattr(state, "saved_data") or is_test_command or "pytest_django" in sys.modules


def is_overridden_store(found: dict[str, Any]) -> bool:
    """Whether `override_settings` has named a store other than the site's own."""
    real = getattr(settings, "_wrapped", None)
    while hasattr(getattr(real, "default_settings", None), "is_overridden"):
        real = real.default_settings  # type: ignore[union-attr]
    own = _settings.read(getattr(real, "ZENZIP", {}))
    return bool(found.get("store")) and _settings.store(found) != _settings.store(
        {"store": own.get("store")}
    )


def store() -> _core.Store:
    isolate_test_cases()
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
    if _sandbox.store is None or (test != _sandbox.pytest_test and not _sandbox.is_in_class):
        _sandbox.store, _sandbox.pytest_test = _core.Store(":memory:"), test
    return _sandbox.store


@cache
def isolate_test_cases() -> None:
    """Each test starts from a copy of what its class has set up, as it does with the database."""
    from django.test import SimpleTestCase

    run = SimpleTestCase.run

    def end_class() -> None:
        _sandbox.store, _sandbox.is_in_class = None, False

    @wraps(run)
    def run_in_sandbox(self: SimpleTestCase, *args: Any, **kwargs: Any) -> Any:
        of_class = _sandbox.store and store()
        if not _sandbox.is_in_class:
            _sandbox.is_in_class = True
            self.addClassCleanup(end_class)
        _sandbox.store = of_class and _core.Store(":memory:")
        if of_class and _sandbox.store:
            _core.Control(of_class, None, True, False).copy_to(
                _core.Control(_sandbox.store, None, True, False)
            )
        try:
            return run(self, *args, **kwargs)
        finally:
            _sandbox.store = of_class

    SimpleTestCase.run = run_in_sandbox  # type: ignore[assignment, method-assign]
