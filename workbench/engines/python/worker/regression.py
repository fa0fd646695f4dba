"""Trying a regression test in the engine's own environment, which has no pytest."""

import traceback

from . import stubs
from .protocol import Json, TestJob, TestOutcome

_FILE = "regression test"


def try_test(job: TestJob) -> TestOutcome:
    names: Json = {}
    exec(compile(job["source"], _FILE, "exec"), names)
    stubs.used.clear()
    try:
        parsed = names[job["function"]]()
    except Exception as error:
        is_the_tests = traceback.extract_tb(error.__traceback__)[-1].filename == _FILE
        if is_the_tests and isinstance(error, TypeError | AttributeError):  # it was written for another release
            raise
        return TestOutcome(parsed=None, raised=f"{type(error).__name__}: {error}", fails=True)
    finally:
        stubs.check_unused()
    try:
        names["check"](*parsed)
    except AssertionError:
        return TestOutcome(parsed=list(parsed), raised=None, fails=True)
    return TestOutcome(parsed=list(parsed), raised=None, fails=False)
