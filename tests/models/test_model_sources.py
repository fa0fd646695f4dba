"""Where a model may come from, what is rendered for it, and how it travels."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from corpus.test_generate import model_folder
from gguf import GGUFWriter
from helpers import saying, workbench
from invented import INVENTED
from tokenizers import pre_tokenizers

import workbench as wb
from workbench.corpus.identify import identify
from workbench.corpus.own_tools import read_tools, scenarios_for
from workbench.corpus.tokens import tokenize
from workbench.errors import InputError
from workbench.schema import argument_problems
from workbench.views.model_sample import model_sample

TEMPLATE = INVENTED["brackets"]
ONE_CALL = '⟦do⟧read_file⟦with⟧{"path": "src/app.py"}⟦done⟧'
SCHEMA = {
    "type": "object",
    "required": ["title", "ticket", "level"],
    "properties": {
        "title": {"type": "string"},
        "ticket": {"type": "string", "pattern": "^[A-Z]{3}-[0-9]+$"},
        "level": {"enum": ["low", "high"]},
        "count": {"type": "integer", "minimum": 10, "maximum": 50},
        "owner": {"anyOf": [{"$ref": "#/$defs/person"}, {"type": "null"}]},
    },
    "$defs": {
        "person": {"type": "object", "properties": {"name": {"type": "string"}, "boss": {"$ref": "#/$defs/person"}}}
    },
}
MCP = {"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "file.Ticket", "inputSchema": SCHEMA}]}}


@pytest.fixture
def jinja(tmp_path):
    path = tmp_path / "My Tune.jinja"
    path.write_text(TEMPLATE, "utf-8")
    return path


def write_gguf(path, template=TEMPLATE, architecture="llama"):
    letters, markers = sorted(pre_tokenizers.ByteLevel.alphabet()), ["<|over|>", "<|me|>", "⟦do⟧", "⟦done⟧"]
    writer = GGUFWriter(path, architecture)
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([*letters, "re", *markers])
    writer.add_token_types([1] * 257 + [3, 3, 4, 4])
    writer.add_token_merges(["r e"])
    writer.add_eos_token_id(257)
    if template:
        writer.add_chat_template(template)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def one_call(model):
    return wb.load_fixtures(model=model, id="one-call")[0]


def test_a_template_alone_gives_approximate_tokens(jinja):
    fixture = one_call(jinja)
    assert (fixture.id, fixture.raw, tokenize(fixture).source) == ("my-tune/my-tune--one-call", ONE_CALL, "approximate")
    assert wb.model(jinja) is wb.model(str(jinja)) is fixture.model


def test_a_gguf_gives_its_template_and_its_tokens(tmp_path):
    tokens = tokenize(one_call(write_gguf(tmp_path / "tune.gguf")))
    assert tokens.source == "model files"
    assert [(token.text, token.id) for token in tokens.tokens[:2]] == [("⟦do⟧", 259), ("re", 256)]


@pytest.mark.parametrize(("size", "words"), [(2, "not a GGUF"), (20, "truncated"), (900, "truncated")])
def test_a_truncated_gguf(tmp_path, size, words):
    os.truncate(write_gguf(tmp_path / "tune.gguf"), size)
    with pytest.raises(InputError, match=f"{words}.*Download it again"):
        wb.model(tmp_path / "tune.gguf")


def ollama_store(folder, template, config):
    blobs, manifest = folder / "blobs", folder / "manifests/registry.ollama.ai/library/tune/latest"
    blobs.mkdir(parents=True)
    manifest.parent.mkdir(parents=True)
    write_gguf(blobs / "sha256-1", template)
    (blobs / "sha256-2").write_text("{{ .Prompt }}")
    (blobs / "sha256-3").write_text(json.dumps(config))
    kinds = {"model": "sha256:1", "template": "sha256:2"}
    layers = [{"mediaType": f"application/vnd.ollama.image.{kind}", "digest": digest} for kind, digest in kinds.items()]
    manifest.write_text(json.dumps({"layers": layers, "config": {"digest": "sha256:3"}}))
    return str(folder)


def test_an_ollama_model_brings_its_parser_and_its_store_is_only_read(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", ollama_store(tmp_path / "a", TEMPLATE, {}))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert wb.model("ollama:tune").engines == {"ollama": {"template": "{{ .Prompt }}", "stop": []}}
    assert one_call("ollama:tune:latest").raw == ONE_CALL
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
    with pytest.raises(InputError, match=r"no model other.*ollama list"):
        wb.model("ollama:other")
    monkeypatch.setenv("OLLAMA_MODELS", ollama_store(tmp_path / "b", None, {"parser": "qwen3-coder"}))
    assert wb.model("ollama:tune").family == "qwen3-xml"


def test_a_folder_with_several_templates_gives_the_one_for_tools(tmp_path):
    named = [{"name": "default", "template": "Hi"}, {"name": "tool_use", "template": TEMPLATE}]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": named}))
    assert one_call(tmp_path).raw == ONE_CALL


def test_a_name_from_a_request_is_never_a_path(jinja):
    with pytest.raises(InputError, match="is unknown"):
        identify(str(jinja), None)


class Hub(BaseHTTPRequestHandler):
    """One gated model, as the Hub's client sees it."""

    def do_HEAD(self):
        _, owner, name, _, _, file = self.path.split("/", 5)
        headers, body, status = {"X-Repo-Commit": "a" * 40}, b"", 404
        if name == "flaky" and file == "tokenizer_config.json":
            headers["ETag"], body, status = '"12"', b"{}", 200
        elif name == "flaky":
            headers, status = {}, 400
        elif (owner, name) != ("me", "tune"):
            headers, status = {"X-Error-Code": "RepoNotFound"}, 401
        elif self.headers.get("Authorization") != "Bearer hf_test":
            headers, status = {"X-Error-Code": "GatedRepo"}, 401
        elif file == "chat_template.jinja":
            headers["ETag"], body, status = '"1234"', TEMPLATE.encode(), 200
        else:
            headers["X-Error-Code"] = "EntryNotFound"
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


def test_the_hub_with_the_user_s_login_and_cache(tmp_path):
    script = """import sys, workbench as wb
from workbench.corpus.identify import load_model
for repo in sys.argv[1:]:
    try: print(load_model(repo).basis)
    except wb.WorkbenchError as error: print(error)"""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "NO_PROXY": "*"}

        def load(*repos):
            command = [sys.executable, "-c", script, *repos]
            return subprocess.run(command, env=env, capture_output=True, text=True).stdout.splitlines()

        gated, unknown = load("me/tune", "me/typo")
        assert "is gated" in gated and "hf auth login" in gated
        assert "no model me/typo" in unknown
        (tmp_path / "token").write_text("hf_test")
        assert load("me/tune") == ["learned"]
        assert "answered 400" in load("me/flaky")[0]
        server.shutdown()
    cached, absent, in_part = load("me/tune", "me/other", "me/flaky")  # the server is gone
    assert "out of reach" in in_part
    assert cached == "learned" and "your cache lacks" in absent


def test_a_model_travels_with_its_fixtures_and_runs(tmp_path):
    gguf = write_gguf(tmp_path / "tune.gguf")
    wb.build_fixtures(gguf, tmp_path / "fixtures")
    wb.run(saying(), model=gguf, id="one-call", out=tmp_path / "runs")
    gguf.unlink()
    [fixture] = wb.load_fixtures(tmp_path / "fixtures", id="tune/tune--one-call")
    [case] = wb.load_runs(tmp_path / "runs").all_cases
    for model in (fixture.model, case.fixture.model):
        assert (model.basis, model.template.text, model.vocabulary) == ("learned", TEMPLATE, None)
    assert tokenize(fixture).source == "pieces"
    assert case.harm == "lost-call"
    assert wb.validate(tmp_path / "fixtures").problems == []

    saved = tmp_path / "fixtures/tune/models.json"
    saved.write_text(saved.read_text("utf-8").replace('"version": 1', '"version": 2'), "utf-8")
    with pytest.raises(InputError, match="out of date"):
        wb.load_fixtures(tmp_path / "fixtures")


def test_a_fine_tune_s_tokens_are_saved_under_its_own_name(tmp_path):
    folder = model_folder(tmp_path / "hub/me/GLM-4.7-tuned")
    shutil.copytree(folder, tmp_path / "hub/me/GLM-4.7-bare", ignore=shutil.ignore_patterns("*.jinja"))
    engine = wb.engine(saying(), hub=tmp_path / "hub")
    for name in ("tuned", "bare"):
        case = engine.replay("Hi", request={"model": f"me/GLM-4.7-{name}", "think": False})
        assert wb.save_fixture(case, name, tmp_path / "saved").tokenizer.repo == f"me/GLM-4.7-{name}"
    assert wb.validate(tmp_path / "saved").problems == []


def test_two_processes_save_into_one_folder(tmp_path):
    script = """import sys
from pathlib import Path
from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.saving import save_fixture
from workbench.corpus.tokens import tokenize
fixtures = load_fixtures(families=["glm"])[int(sys.argv[1]) :][:10]
print(flush=True)
sys.stdin.readline()
for place, fixture in enumerate(fixtures):
    save_fixture(fixture, tokenize(fixture), f"p{sys.argv[1]}-{place}", Path(sys.argv[2]))"""
    pipe = subprocess.PIPE
    savers = [
        subprocess.Popen([sys.executable, "-c", script, n, tmp_path], stdin=pipe, stdout=pipe) for n in ("0", "20")
    ]
    for saver in savers:
        saver.stdout.readline()
    for saver in savers:
        saver.stdin.close()
    assert [saver.wait() for saver in savers] == [0, 0]
    assert [tokenize(fixture).source for fixture in wb.load_fixtures(tmp_path)] == ["pieces"] * 20


def test_tools_are_read_in_any_of_their_shapes():
    tools = [{"type": "function", "function": {"name": "file.Ticket", "parameters": SCHEMA}}]
    anthropic = {"model": "m", "messages": [], "tools": [{"name": "file.Ticket", "input_schema": SCHEMA}]}
    assert read_tools(MCP) == read_tools(MCP["result"]) == read_tools(anthropic) == read_tools(tools) == tools
    with pytest.raises(InputError, match="holds no tools"):
        read_tools({"messages": []})


def test_calls_to_own_tools_are_valid_and_awkward():
    calls = {
        scenario.name: scenario.message["tool_calls"][0]["arguments"] for scenario in scenarios_for(read_tools(MCP))
    }
    assert all(argument_problems(SCHEMA, arguments) == [] for arguments in calls.values())
    assert calls["file-ticket-lookalike"]["owner"]["name"] == "3.10"
    assert calls["file-ticket-whitespace"]["title"].endswith("\n")
    assert calls["file-ticket-empty"]["owner"] is None


def test_the_commands_take_a_model_and_own_tools(jinja, tmp_path):
    tool = {"name": "file.Ticket", "inputSchema": {"type": "object", "properties": {"title": {"type": "string"}}}}
    (tmp_path / "tools.json").write_text(json.dumps({"tools": [tool]}))
    run = ["run", "--engine", "ollama", "--model", "zai-org/GLM-4.7", "--tools", "tools.json", "--jobs", "1"]
    assert workbench(*run, "--id", "file-ticket-plain", "--id", "file-ticket-whitespace", cwd=tmp_path).returncode == 0
    plain, padded = wb.load_runs(tmp_path / "runs").all_cases
    assert (plain.status, padded.harm) == ("pass", "wrong-call")

    (tmp_path / "raw.txt").write_text(ONE_CALL, "utf-8")
    (tmp_path / "request.json").write_text('{"messages": []}')
    replay = ["replay", "raw.txt", "--request", "request.json", "--model", jinja, "--engine", "ollama", "--json"]
    assert json.loads(workbench(*replay, cwd=tmp_path).stdout)["fixture_id"] == "my-tune/pasted"


def test_a_scenario_that_is_not_there_is_explained(jinja):
    with pytest.raises(InputError, match="Did you mean one-call"):
        wb.explain("one-cal", saying(), model=jinja)
    with pytest.raises(InputError, match="does not reason"):
        wb.explain("reasoned-call", saying(), model="Qwen/Qwen3-4B-Instruct-2507")


def test_a_model_shows_as_an_annotated_sample(tmp_path):
    (tmp_path / "odd.jinja").write_text(INVENTED["other-keys"].replace("act>", "script>"))
    page = model_sample(wb.model(tmp_path / "odd.jinja")).body
    assert "learned from its chat template" in page and "approximate" in page
    assert '<span title="name"' in page and "&lt;script&gt;" in page and "<script>" not in page
