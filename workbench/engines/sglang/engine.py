"""SGLang, as the workbench installs it and sets it up."""

from collections.abc import Sequence

from workbench.corpus.script import Script
from workbench.engines.base import Settings
from workbench.engines.python.engine import PythonEngine, silent_script
from workbench.engines.python.install import Distribution
from workbench.engines.python.model_directory import ModelDirectory
from workbench.engines.python.parsers import Parsers
from workbench.engines.python.stub_tokenizer import StubTokenizer
from workbench.engines.versions import version_order
from workbench.errors import Unsupported
from workbench.formats.models import Model
from workbench.trace import Json, Token
from workbench.wire.request import plain_request

_READS_TEKKEN = version_order("0.5.16")  # from a folder that has no other tokenizer


class Sglang(PythonEngine):
    name = "sglang"
    distribution = Distribution(
        name,
        released={"0.5.20": "2026-09-18", "1.0.1": "2026-12-19"},
        oldest="0.5.8",
        indirect=("jinja2", "dill", "jsonschema"),
    )
    tested = distribution.tested
    has_grammars = True
    detects_parsers = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._detected: dict[Model, Json] = {}

    def _new_tokenizer(self, script: Script, markers: Sequence[Token]) -> StubTokenizer:
        if script.model.tokenizer_mode == "mistral" and version_order(self._host.found["version"]) < _READS_TEKKEN:
            raise Unsupported(f"Mistral's own tokenizer cannot be replayed before sglang@{_READS_TEKKEN}")
        if script.model.model_type == "deepseek_v41":  # its prompt encoder insists on a marker that no output uses
            system = Token("<｜System｜>".encode(), kind="added")
            if all(marker.data != system.data for marker in markers):
                markers = [system, *markers]
        return super()._new_tokenizer(script, markers)

    def _new_directory(self, script: Script, tokenizer: StubTokenizer) -> ModelDirectory:
        directory = super()._new_directory(script, tokenizer)
        if script.model.model_type == "deepseek_v32" and not script.model.template:
            # The model has none, and only then does an older release use its own encoder.
            del directory.files["tokenizer_config.json"]["chat_template"]
        return directory

    def _uses_harmony(self, model: Model, api: str) -> bool:
        return model.model_type == "gpt_oss" and api == "responses"

    def _detected_parsers(self, model: Model) -> Json:
        if model not in self._detected:
            silent = silent_script(model, plain_request([]))
            if self._directory(silent).has_fallback_template:
                return {}  # it would choose by our template, and not by the model's
            _, self._detected[model] = self._run(self._job("choose", silent, Parsers(None)), silent)
        return self._detected[model]
