"""Trying a regression test in the engine's own environment, which has no pytest."""

from .protocol import Json, TestJob, TestOutcome


def try_test(job: TestJob) -> TestOutcome:
    names: Json = {}
    exec(compile(job["source"], "regression test", "exec"), names)
    try:
        parsed = names[job["function"]]()
    except Exception as error:
        return TestOutcome(parsed=None, raised=f"{type(error).__name__}: {error}", fails=True)
    try:
        names["check"](*parsed)
    except AssertionError:
        return TestOutcome(parsed=list(parsed), raised=None, fails=True)
    return TestOutcome(parsed=list(parsed), raised=None, fails=False)
