"""The real Ollama and llama-server, installed on demand."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest
from helpers import GLM, WRITE, fixture_of, glm_call, workbench

import workbench as wb
from workbench.engines.ollama.setup import setup_in
from workbench.engines.server.engine import ServerEngine
from workbench.engines.server.proof import follow
from workbench.engines.server.scripted_model import ScriptedModel
from workbench.errors import InputError
from workbench.trace import Token

QWEN = "Qwen/Qwen3-Coder-30B-A3B-Instruct"
GO_TEMPLATE = """{{- if .Tools }}<|im_start|>system
{{ range .Tools }}{{ . }}
{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


@pytest.fixture(scope="module")
def ollama():
    with wb.engine("ollama@0.24.0") as live:
        yield live


@pytest.fixture(scope="module")
def llamacpp():
    with wb.engine("llamacpp@9222") as live:
        yield live


@pytest.fixture(params=["ollama", "llamacpp"])
def either(request):
    return request.getfixturevalue(request.param)


def servers(parent=None):
    children = psutil.Process(parent).children(recursive=True)
    found = []
    for child in children:
        with suppress(psutil.NoSuchProcess):
            found += [child] * (child.name() in ("ollama", "llama-server"))
    return found


def test_ollama_on_the_public_glm_fixtures(ollama, public):
    run = ollama.run([fixture for fixture in public.values() if fixture.family == "glm"], jobs=1)
    assert Counter(case.status for case in run.cases) == {"pass": 30, "fail": 2, "unsupported": 19}
    failures = {
        case.fixture_id: [(f.kind, f.text) for f in case.findings] for case in run.cases if case.status == "fail"
    }
    assert failures["glm/glm47-significant-whitespace"] == [("dropped-whitespace", "\n")]
    leaks = [text for kind, text in failures["glm/glm47-marker-in-arguments"] if kind == "leaked-marker"]
    assert leaks == ["<arg_key>", "</arg_value>", "</tool_call>"]
    assert {strategy for case in run.cases for strategy in case.traces} == {"nonstream", "token"}


def test_each_delta_is_tied_to_its_token(either):
    [fixture] = wb.load_fixtures(id="glm/glm47--split-characters-in-answer")
    case = either.replay(fixture)
    sent = ["".join(delta.content for delta in step.deltas) for step in case.trace.steps]
    assert case.status == "pass"
    assert len(sent) == len(case.tokenization.tokens) + 1
    # Ollama holds a space back until it knows that more follows.
    assert [text.strip() for text in sent] == [text.strip() for text in case.fed_texts("token")]


def test_a_cut_output_ends_by_length(either):
    assert either.replay(fixture_of("The answer is", truncated=True)).trace.finish_reason == "length"


def test_a_long_output_is_replayed(either):
    text = " ".join(f"word{number}" for number in range(300))
    assert either.replay(fixture_of(glm_call(text))).status == "pass"


def test_a_scripted_model_off_script_is_our_error_not_the_engines(either, monkeypatch):
    inject = ScriptedModel.injected_prompt

    def backwards(self, script, suffix):
        return inject(self, replace(script, tokens=script.tokens[::-1]), suffix)

    monkeypatch.setattr(ScriptedModel, "injected_prompt", backwards)
    case = either.replay(fixture_of("one two three"))
    assert (case.status, "left its script" in case.reason, case.checks) == ("error", True, ())


@pytest.mark.parametrize(("blow", "words"), [(signal.SIGKILL, "crashed"), (signal.SIGSTOP, "hung")])
def test_a_crash_or_hang_costs_one_case(either, monkeypatch, blow, words):
    fixture, ask = fixture_of(glm_call("a")), ServerEngine._ask
    assert either.replay(fixture).status == "pass"

    def struck(self, *request, **how):
        patch.setattr(self, "_revive", lambda: None)
        self._host.http.timeout = 0.5
        for process in servers(self._host.process._guardian.pid):
            process.send_signal(blow)
        return ask(self, *request, **how)

    with monkeypatch.context() as patch:
        patch.setattr(ServerEngine, "_ask", struck)
        case = either.replay(fixture)
    assert (case.status, words in case.reason) == ("error", True)
    assert either.replay(fixture).status == "pass"


def test_an_error_of_ollamas_parser_is_its_outcome_and_spoils_nothing(ollama):
    raw = "<tool_call>\nnot a function\n</tool_call> and more"
    case = ollama.replay(raw, model=QWEN, tools=[WRITE], expected={"content": raw})
    [error] = (found for found in case.findings if found.kind == "parser-error")
    assert (case.status, case.tokenization.tokens[error.token].text) == ("fail", "</tool_call>")
    assert ollama.replay("Fine.", model=QWEN).status == "pass"


def test_errors_of_ollamas_parser_cost_a_restart_only_when_its_slots_are_gone(ollama):
    raw = "<tool_call>\nnot a function\n</tool_call> and more"
    ollama.close()
    processes = set()
    for _ in range(9):  # each takes two of the eight slots
        assert ollama.replay(raw, model=QWEN, tools=[WRITE], expected={"content": raw}).status == "fail"
        processes.add(ollama.engine._host.process)
    assert 2 <= len(processes - {None}) <= 4


def test_a_stop_token_inside_the_output_is_not_a_failure(either):
    case = either.replay("one<|user|>two", model=GLM, thinking=False, expected={"content": "one"})
    assert (case.status, "stop token <|user|>" in case.reason) == ("unsupported", True)


def test_llamacpps_grammar_blocks_without_blame(llamacpp):
    case = llamacpp.replay(fixture_of(glm_call("a").replace("write", "other")))
    _, found = case.findings  # after the model's mistake
    assert (case.shown_status, found.kind, found.text) == ("blocked", "blocked-by-grammar", "other")


def test_a_grammar_that_aborts_llamacpp_is_a_block_too(llamacpp, public):
    case = llamacpp.replay(public["mistral/vllm-v3-malformed-not-json"])
    assert (case.shown_status, "aborts the server" in case.reason, case.findings[0].text) == ("blocked", True, " not")


def test_llamacpp_without_a_usable_template_is_unsupported(llamacpp, tmp_path):
    assert "template was not found" in llamacpp.replay("Hi", model="mistralai/Magistral-Small-2509").reason
    (tmp_path / GLM).mkdir(parents=True)
    (tmp_path / GLM / "chat_template.jinja").write_text("{% broken")
    with wb.engine("llamacpp", hub=tmp_path) as live:
        assert "cannot load the chat template" in live.replay(fixture_of("Hi")).reason


def test_a_go_template_reaches_ollamas_template_parser(tmp_path):
    (path := tmp_path / "Modelfile").write_text(f'FROM qwen3\nTEMPLATE """{GO_TEMPLATE}"""\nPARAMETER top_k 20\n')
    assert setup_in(path).go_template.text == GO_TEMPLATE
    run = wb.run(
        "ollama", id=["qwen3-hermes/qwen3--one-call", "qwen3-hermes/qwen3--two-calls"], template=path, out=None
    ).only
    assert [len(case.trace.parse.tool_calls) for case in run.cases] == [1, 2]
    assert (run.cases[0].config["parser"], run.engine.details["go_template"]["file"]) == ("Go template", "Modelfile")


def test_your_own_binary_and_your_own_models_are_left_alone(either, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "models"))
    with wb.engine(either.engine.name, bin=either.engine.binary) as live:
        assert live.replay(fixture_of("Hi")).status == "pass"
        assert live.engine.build().details["source"] == "your binary"
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(InputError, match="does not answer --version"):
        wb.engine(either.engine.name, bin=sys.executable).replay(fixture_of("Hi"))


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_no_server_outlives_the_run(ollama, tmp_path, blow):
    (scratch := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-m", "workbench", "run", "--engine", "ollama", "--family", "gemma4", "--jobs", "2"]
    # A shell starts a background job with SIGINT ignored, which its children inherit. A handler is not inherited.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(scratch)}, stderr=subprocess.PIPE)
    signal.signal(signal.SIGINT, inherited)
    deadline = time.monotonic() + 120
    while len(running := servers(process.pid)) < 3 and time.monotonic() < deadline:
        time.sleep(0.1)
    everything = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(blow)
    assert b"Traceback" not in process.communicate(timeout=60)[1]
    left = [each for each in psutil.wait_procs(everything, timeout=5)[1] if each.status() != psutil.STATUS_ZOMBIE]
    assert (len(running) >= 3, left, list(scratch.iterdir()), list((tmp_path / "runs").iterdir())) == (True, [], [], [])


def test_a_failed_download_gets_one_line(tmp_path, offline):
    done = workbench("engines", "install", "ollama", cwd=tmp_path, env=offline)
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert done.stderr.startswith("error: Could not list ollama on conda-forge")


def test_following_a_script():
    tokens = [Token(b"a"), Token(b"\xc3"), Token(b"\xa9"), Token(b"b")]
    lost = "\N{REPLACEMENT CHARACTER}".encode()
    assert follow(tokens, [b"a", "é".encode(), b"b"]).fed == [1, 3, 4]
    assert follow(tokens, [b"a", lost, lost, b"b"]).whole
    assert not follow(tokens, [b"a", b"x", b"b"], gaps=True).on_script
    quiet = follow(tokens, [b"b"], gaps=True)
    assert (quiet.on_script, quiet.whole) == (True, False)


def test_a_nul_that_the_runner_would_trim_is_not_blamed_on_ollama(ollama):
    assert ollama.replay(fixture_of("a\x00b")).status == "unsupported"
