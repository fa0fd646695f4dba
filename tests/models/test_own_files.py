"""A model's own files decide how it is replayed."""

import gzip
import json
import os
import socket
import subprocess
import time

import pytest
from helpers import GLM, WRITE, glm_call, saying
from invented import INVENTED
from models.test_model_sources import one_call, write_gguf
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

import workbench as wb
from workbench.corpus.our_corpus import plan
from workbench.engines.ollama.setup import setup_for
from workbench.engines.server.scripted_model import Needs, ScriptedModel
from workbench.errors import InputError
from workbench.formats.models import models as known_models
from workbench.models.templates import find_template, templates_of

APERTUS = "swiss-ai/Apertus-8B-Instruct-2509"
KEY = "sk-proj-" + "a1B2" * 12
HERMES = "Qwen/Qwen3-4B-Instruct-2507"
GO_TEMPLATE = """{{ .System }}{{ range .Tools }}{{ . }}{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


def folder_of(path, template, special, stops, **tokenizer_config):
    """The first of `stops` is the tokenizer's own."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: id for id, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(text) for text in dict.fromkeys([*stops, *special])])
    path.mkdir()
    tokenizer.save(str(path / "tokenizer.json"))
    (path / "chat_template.jinja").write_text(template, "utf-8")
    (path / "tokenizer_config.json").write_text(json.dumps({"eos_token": stops[0]} | tokenizer_config))
    (path / "generation_config.json").write_text(json.dumps({"eos_token_id": list(map(tokenizer.token_to_id, stops))}))
    return path


@pytest.fixture(scope="module")
def sglang():
    with wb.engine("sglang") as live:
        yield live


def test_sglang_loses_the_calls_of_apertus_whose_last_marker_is_a_stop(sglang):
    case = sglang.replay("apertus/8b--one-call", strategies=["token"])
    assert (case.harm, case.caveats) == ("lost-call", [])
    assert case.trace.steps[-1].fed == len(case.tokens) and case.tokens[-1].text == "<|tools_suffix|>"
    as_logged = case.fixture.raw.removesuffix("<|tools_suffix|>")
    assert sglang.replay(as_logged, model=APERTUS, tools=case.fixture.tools).harm == "lost-call"


@pytest.mark.parametrize(("more_stops", "verdict"), [(["<|tools_suffix|>"], "lost-call"), ([], "pass")])
def test_a_folders_stops_win_over_those_of_the_known_model(sglang, tmp_path, more_stops, verdict):
    template, markers = find_template(wb.model(APERTUS)).text, ["<|tools_prefix|>", "<|tools_suffix|>"]
    folder = folder_of(tmp_path / "tune", template, markers, ["<|assistant_end|>", *more_stops])
    case = sglang.replay(one_call(folder), strategies=["token"])
    assert (case.verdict, case.caveats) == (verdict, [])


def test_a_gguf_of_apertus_has_no_such_stop():
    assert wb.explain("apertus/8b--one-call", "llamacpp").verdict == "pass"


def test_a_marker_that_closes_solars_thought_is_no_stop(tmp_path):
    template = templates_of("llama-cpp-python")["upstage-Solar-Open-100B.jinja"].text
    folder = folder_of(tmp_path / "solar", template, ["<|end|>"], ["<|endoftext|>", "<|flush|>", "<|calls|>"])
    (bare := tmp_path / "bare.jinja").write_text(template, "utf-8")
    for source in (folder, bare):
        [fixture] = wb.load_fixtures(model=source, id="reasoned-call")
        assert "<|end|>" in fixture.raw and fixture.stop_token.text == "<|calls|>"
    assert wb.model(folder).token_facts and not wb.model(bare).token_facts


def test_a_stop_that_the_files_do_not_list_is_named_and_is_a_caveat(tmp_path):
    model = wb.model(folder_of(tmp_path / "tune", INVENTED["brackets"], ["<|over|>"], ["<|endoftext|>"]))
    case = wb.explain("one-call", saying(), model=model)
    assert case.caveats == ["approximate-tokens"] and "stops at <|over|>, but a server would run" in case.assumptions[0]


def test_a_folders_response_template_is_used(tmp_path):
    template = find_template(wb.model(HERMES)).text
    as_text = {"start_anchor": "<|im_start|>assistant\n", "fields": {"content": {"content": "text"}}}
    verdicts = {}
    with wb.engine("transformers") as live:
        for name, config in (("plain", {}), ("own", {"response_template": as_text})):
            case = live.replay(one_call(folder_of(tmp_path / name, template, [], ["<|im_end|>"], **config)))
            verdicts[name] = case.verdict, case.config["response_template"], case.caveats
    assert verdicts == {"plain": ("pass", "built in", []), "own": ("lost-call", "the model's", [])}


def test_the_tokenizers_template_wins_over_the_processors(tmp_path):
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": "Hi"}))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": INVENTED["brackets"]}))
    assert wb.model(tmp_path).template.text == INVENTED["brackets"]


def test_of_two_ggufs_none_is_taken_but_parts_are_one(tmp_path):
    for name in ("a-00001-of-00002", "a-00002-of-00002", "mmproj-a"):
        write_gguf(tmp_path / f"{name}.gguf")
    assert wb.model(tmp_path).vocabulary.name == "a-00001-of-00002.gguf"
    write_gguf(tmp_path / "b.gguf")
    with pytest.raises(InputError, match=r"several GGUFs.*a-00001-of-00002.gguf, b.gguf"):
        wb.model(tmp_path)


def test_a_ggufs_architecture_chooses_the_engines_path(tmp_path):
    model = wb.model(write_gguf(tmp_path / "tune.gguf", architecture="laguna"))
    assert (model.architecture, setup_for(model, None, runs_llama_server=True).parser) == (
        "LagunaForCausalLM",
        "laguna",
    )


def test_a_llama_server_that_lacks_the_architecture_is_not_blamed():
    with wb.engine("llamacpp@9222") as live:
        lacking, had = live.replay("spark25/4b--trailing-newline"), live.replay("glm/glm47--trailing-newline")
    assert (lacking.caveats, had.caveats) == (["undocumented-flags"], []) and lacking.harm == had.harm == "wrong-call"


def test_every_shipped_fact_has_a_source_or_is_a_caveat():
    assert all(model.gguf_architecture for model in known_models())
    for entry in filter(lambda entry: entry.family, plan()):
        model, facts = wb.model(entry.repo), entry.facts
        assert (model.architecture, model.stops[0]) == (facts.architecture, [*facts.stops, *model.stops][0])
        assert bool(model.token_facts) == ("stops" in facts.sources)
        assert "tokens" in facts.sources or not (facts.special or facts.added or facts.text)


@pytest.fixture(scope="module")
def ollama():
    with wb.engine("ollama@0.24.0") as live:
        yield live


@pytest.fixture(scope="module")
def store(ollama, tmp_path_factory):
    """Made by the real `ollama create`, on a server of our own."""
    folder = tmp_path_factory.mktemp("ollama")
    for name, repo in (("glm", GLM), ("hermes", HERMES)):
        model = wb.model(repo)
        ScriptedModel(Needs(model, find_template(model).text, "")).write(folder / f"{name}.gguf")
    with_template = f'FROM ./hermes.gguf\nTEMPLATE """{GO_TEMPLATE}"""\n'
    modelfiles = {
        "bare": "FROM ./glm.gguf",
        "no-renderer": "FROM ./glm.gguf\nPARSER glm-4.7",
        "My-Tune": with_template + f"SYSTEM Speak like a pirate. {KEY}\nMESSAGE user Ahoy?\nMESSAGE assistant Arr.",
        "stops-at-text": with_template + 'PARAMETER stop "app.py"',
        "stops-at-marker": 'FROM ./glm.gguf\nPARSER glm-4.7\nRENDERER glm-4.7\nPARAMETER stop "</tool_call>"',
    }
    with socket.create_server(("127.0.0.1", 0)) as spare:
        host = f"127.0.0.1:{spare.getsockname()[1]}"
    env = {"HOME": str(folder), "OLLAMA_HOST": host, "OLLAMA_MODELS": str(folder / "models"), "OLLAMA_NO_CLOUD": "1"}
    quietly = {"cwd": folder, "env": env | {"PATH": os.environ["PATH"]}, "stderr": subprocess.DEVNULL}
    binary = ollama.engine.binary
    with subprocess.Popen([binary, "serve"], stdout=subprocess.DEVNULL, **quietly) as server:
        try:
            while subprocess.run([binary, "list"], stdout=subprocess.DEVNULL, **quietly).returncode:
                assert server.poll() is None
                time.sleep(0.1)
            for name, text in modelfiles.items():
                (folder / "Modelfile").write_text(text + "\n")
                subprocess.run([binary, "create", name], check=True, **quietly)
        finally:
            server.terminate()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OLLAMA_MODELS", env["OLLAMA_MODELS"])
        yield


@pytest.mark.usefixtures("store")
class TestAStoreThatOllamaMade:
    def test_a_bare_import_is_refused_as_by_the_real_server(self, ollama):
        case = ollama.replay(glm_call("hi"), model="ollama:bare", tools=[WRITE], thinking=False)
        assert case.verdict == "refused" and "does not support tools" in case.reason

    def test_its_system_and_messages_reach_the_prompt_under_a_name_in_any_case(self, ollama):
        [text] = wb.prompt({"tools": [WRITE]}, ollama, model="ollama:my-tune").prompts.values()
        assert text.startswith("Speak like a pirate.") and "Ahoy?" in text and "Arr." in text
        assert ollama.replay(one_call("ollama:MY-TUNE")).verdict == "pass"

    def test_its_system_is_in_no_page_and_its_key_in_no_file(self, ollama, tmp_path):
        wb.report(engine=ollama, model="ollama:my-tune", id="big-integer", out=tmp_path)
        for path in (path for path in tmp_path.rglob("*") if path.is_file()):
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            assert KEY.encode() not in data and (b"pirate" not in data or "results" in path.parts), path

    def test_a_parser_without_a_renderer_hides_the_tools(self, ollama):
        case = ollama.replay(one_call("ollama:no-renderer"))
        assert case.caveats == ["undocumented-flags"] and "names none of the tools" in case.assumptions[0]

    def test_its_stop_text_ends_the_output(self, ollama):
        case = ollama.replay(one_call("ollama:stops-at-text"))
        assert case.verdict == "unsupported" and "app.py" in case.reason

    def test_a_stop_on_the_calls_last_marker_loses_the_call(self, ollama):
        assert ollama.replay(one_call("ollama:stops-at-marker")).verdict == "lost-call"
