"""What a bug report needs of the live engine: a test that stands alone, and a place in the source."""

from contextlib import suppress
from dataclasses import dataclass

from workbench.engines.base import Engine
from workbench.engines.ollama.engine import Ollama
from workbench.engines.python.engine import PythonEngine
from workbench.errors import WorkbenchError
from workbench.judge.case import Case
from workbench.judge.fault import Fault, first_shown
from workbench.runs.coverage_diff import CoverageDiff, coverage_diff_afresh
from workbench.searches.regression import RegressionTest, check_engine, regression_test
from workbench.searches.shrink import Shrunk, needs_its_key


@dataclass
class Evidence:
    case: Case
    fault: Fault
    test: RegressionTest | None = None
    lines: CoverageDiff | None = None
    files: tuple[str, ...] = ()  # of a parser whose lines cannot be traced


def gather(engine: Engine | None, shrunk: Shrunk, needs_test: bool = False) -> Evidence:
    if shrunk.case.masked:
        raise needs_its_key(shrunk.case)
    # One token in each delta is what every server sends, so nobody can call that input unrealistic.
    case, fault = shrunk.case, first_shown([shrunk.fault], ["token"]) or shrunk.fault
    found = Evidence(case, fault)
    if engine is None:
        return found
    with suppress(*() if needs_test else (WorkbenchError,)):
        found.test = regression_test(check_engine(engine), case, fault)
    if isinstance(engine, PythonEngine):
        found.lines = coverage_diff_afresh(engine, case, fault)
    elif isinstance(engine, Ollama) and found.test:
        found.files = tuple(engine.setup_of(shrunk.fixture.model).source_files)
    return found
