"""vLLM, as the workbench installs it and sets it up."""

from workbench.engines.python.engine import PythonEngine
from workbench.engines.python.install import Distribution, install_extras
from workbench.engines.python.parsers import Parsers
from workbench.formats.models import Model


class Vllm(PythonEngine):
    name = "vllm"
    distribution = Distribution(
        name,
        released={"0.30.0": "2026-09-22", "0.36.0": "2026-12-25"},
        oldest="0.14.0",
        indirect=("jinja2", "uvloop"),
        extras=("--no-deps", "cohere-melody>=0.11,<1"),  # for Cohere's parsers
    )
    tested = distribution.tested
    has_grammars = True
    remedies = (("--tool-strict-level", "auto"),)  # for the parsers whose grammar is on by default

    def _provide(self, parsers: Parsers) -> None:
        if "cohere" in f"{parsers.tool} {parsers.reasoning}":
            install_extras(self.distribution, self._host.python())

    def _uses_harmony(self, model: Model, api: str) -> bool:
        return model.model_type == "gpt_oss"
