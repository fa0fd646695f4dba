"""Replay tool calls through real inference engines, and step to the token where the parser went wrong.

`__init__.pyi` lists the public names. Each is imported on first use, so that `import workbench` costs nothing.
"""

import sys
from functools import partial
from importlib import import_module

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# The function of `views.display` that shows each type.
_DISPLAYS = {
    "views.runs:Runs": "runs",
    "judge.case:Case": "case",
    "corpus.fixture:Fixture": "fixture",
    "formats.models:Model": "model",
    "diagnosis.doctor:Diagnosis": "diagnosis",
    "diagnosis.probe.conclusions:ProbeResult": "probe",
    "diagnosis.blame:Recovered": "recovered",
}


def _display(view: str, value: object) -> None:
    import_module("IPython.display").display(getattr(import_module("workbench.views.display"), view)(value))


def _register_displays() -> None:
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    if shell is None or not hasattr(shell, "kernel"):
        return
    for kind, view in _DISPLAYS.items():
        module, name = f"workbench.{kind}".split(":")
        shell.display_formatter.ipython_display_formatter.for_type_by_name(module, name, partial(_display, view))


_register_displays()
