"""Replay tool calls through real inference engines, and step to the token where the parser went wrong.

Each name is imported on first use, so that `import workbench` costs nothing.
"""

import sys
from functools import partial
from importlib import import_module
from typing import Any

_NAMES = {
    "load_runs": "api.replaying:load_runs",
    "load_fixtures": "api.replaying:load_fixtures",
    "run": "api.replaying:run",
    "explain": "api.replaying:explain",
    "report": "api.replaying:report",
    "validate": "api.replaying:validate",
    "engine": "runs.live:LiveEngine",
    "list_engines": "engines.registry:list_engines",
    "remove_engine": "engines.registry:remove_engine",
    "build_fixtures": "corpus.generate:build_fixtures",
    "doctor": "diagnosis.doctor:doctor",
    "replay_capture": "api.replaying:replay_capture",
    "probe": "diagnosis.probe.sending:probe",
    "save_fixture": "api.replaying:save_fixture",
    "stepper": "views.stepper:stepper",
    "explorer": "views.explorer:Explorer",
    "playground": "views.playground:Playground",
    "sweep": "api.searching:sweep",
    "shrink": "api.searching:shrink",
    "bisect": "api.searching:bisect",
    "hunt": "api.searching:hunt",
    "cost": "api.searching:cost",
    "bug_report": "api.searching:bug_report",
    "matrix": "views.matrix:matrix",
    "compare": "views.comparison:Comparison",
    "token_chart": "views.charts:token_chart",
    "fault_chart": "views.charts:fault_chart",
    "WorkbenchError": "errors:WorkbenchError",
}
# The function of `views.display` that shows each type.
_DISPLAYS = {
    "views.runs:Runs": "runs",
    "runs.run:Run": "runs",
    "judge.case:Case": "case",
    "corpus.fixture:Fixture": "fixture",
    "diagnosis.doctor:Diagnosis": "diagnosis",
    "diagnosis.probe.conclusions:Probe": "probe",
    "diagnosis.blame:Recovered": "recovered",
}
__all__ = list(_NAMES)


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    module, _, attribute = _NAMES[name].partition(":")
    return getattr(import_module(f"workbench.{module}"), attribute)


def __dir__() -> list[str]:
    return __all__


def _display(view: str, value: object) -> None:
    import_module("IPython.display").display(getattr(import_module("workbench.views.display"), view)(value))


if (_ipython := sys.modules.get("IPython")) and (_shell := _ipython.get_ipython()) and hasattr(_shell, "kernel"):
    for _type, _view in _DISPLAYS.items():
        _formatter = _shell.display_formatter.ipython_display_formatter
        _formatter.for_type_by_name(*f"workbench.{_type}".split(":"), partial(_display, _view))
