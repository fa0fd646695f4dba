"""A secret in every input of every command and public call reaches no byte that is written or printed."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
import typer
from captures import OPEN, command, part, stream, tool
from helpers import GLM, fixture_of, write_lines
from invented import template
from planting import Planted, unpacked
from upstreams import event, provider, text_stream

import workbench as wb
from workbench.cli import app
from workbench.corpus.record import to_record
from workbench.views import display

SECRET = Planted()
ID, PRIVATE = "glm/mine", "The merger closes on a Thursday."
FLAGS = f"--api-key {SECRET['flag']}== {SECRET['second-flag']}"
PROPERTIES = {"command": {"type": "string"}, "api_key": {"type": "string", "default": SECRET["default"]}}
TOOLS = [tool("shell", {"type": "object", "properties": PROPERTIES}, description=f"TOKEN={SECRET['description']}")]
# Ollama drops the last newline, so the case fails and gets all its details.
ARGUMENTS = {"api_key": SECRET["argument"], "command": f"curl -u me:{SECRET['output']} https://a.test\n"}
PAIRS = "".join(f"<arg_key>{key}</arg_key><arg_value>{value}</arg_value>" for key, value in ARGUMENTS.items())
RAW = f"I use {SECRET['system']}.</think><tool_call>shell{PAIRS}</tool_call>"
EXPECTED = {"reasoning_content": RAW.partition("<")[0], "tool_calls": [{"name": "shell", "arguments": ARGUMENTS}]}
REQUEST = {
    "model": GLM,
    "tools": TOOLS,
    "messages": [
        {"role": "system", "content": f"{PRIVATE} Authorization: Bearer {SECRET['system']}"},
        {"role": "user", "content": f"export MISTRAL_API_KEY={SECRET['user']}"},
    ],
    "metadata": {"client_secret": SECRET["metadata"]},
}
HERMES = '<tool_call>{{ {"name": n, "arguments": a} | tojson }}</tool_call>'  # which llama.cpp can parse
TEMPLATE = f"{{# {PRIVATE} HF_TOKEN={SECRET['template']} #}}{template(HERMES)}"
SPLIT = json.dumps({"api_key": SECRET["stream"], "command": SECRET["header"]})
CAPTURE = (
    f"curl https://a.test/v1/chat/completions -H 'x-api-key: {SECRET['header']}' -d '{json.dumps(REQUEST)}'\n\n"
    + stream(OPEN, *(part(SPLIT[at : at + 3]) for at in range(0, len(SPLIT), 3)))
    + f"\n{json.dumps({'choices': [{'message': {'content': RAW}, 'finish_reason': 'stop'}], 'model': GLM})}"
)


def echo(request):
    """A provider that spells out the key that it was sent, and another."""
    text = f"{request.headers['Authorization']} is {request.headers['Authorization'][7:]}. TOKEN={SECRET['answer']} "
    return text_stream(*text)


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """The user's own files, which alone may hold the secrets."""
    folder = tmp_path_factory.mktemp("given")
    record = to_record(fixture_of(RAW, tools=TOOLS, thinking=None)) | {"id": ID, "notes": f"TOKEN={SECRET['notes']}"}
    write_lines(folder / "fixtures/glm/mine.jsonl", record)
    entry = {"protocol": "chat", "body": REQUEST}
    write_lines(folder / "fixtures/glm/requests.json", {"format": 1, "requests": {ID: entry}})
    write_lines(folder / "invalid.jsonl", record | {"tools": f"TOKEN={SECRET['invalid']}"})
    scenario = {"name": "mine", "tool_calls": [{"name": "shell", "arguments": ARGUMENTS}]}
    write_lines(folder / "scenarios.json", {"tools": TOOLS, "scenarios": [scenario]})
    write_lines(folder / "request.json", REQUEST)
    write_lines(folder / "expected.json", EXPECTED)
    for name, text in {"raw.txt": RAW, "tune.jinja": TEMPLATE, "capture.txt": CAPTURE}.items():
        (folder / name).write_text(text)
    # As another tool would save a run: with no traces, and with nothing masked.
    [run] = wb.run("ollama", folder / "fixtures", out=folder / "theirs").members
    results = json.loads(run.path.read_text())
    results["engine"]["details"]["engine_args"] = FLAGS.split()
    results["cases"][0]["parser_config"]["api_key"] = SECRET["config"]
    results["cases"][0]["observed"]["nonstream"]["content"] = RAW
    write_lines(folder / "theirs.json", results)
    with provider(echo) as upstream:
        yield SimpleNamespace(folder=folder, url=upstream.url, upstream=upstream)


@pytest.fixture
def written(tmp_path, monkeypatch):
    """The working and the temporary folder. It must hold no secret in the end."""
    for name in ("work", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setenv("KEY", SECRET["variable"])
    yield tmp_path
    assert SECRET.found_under(tmp_path) == {}


MINE = f"{ID} --engine ollama --fixtures IN/fixtures"
# Each with the exit status that shows that it did its work.
COMMANDS = [
    ("run --engine ollama --fixtures IN/fixtures --junit junit.xml --baseline IN/theirs", 0),
    ("run --engine ollama --model IN/tune.jinja --id one-call", 0),
    (f"run --engine vllm --model {GLM} --tools IN/request.json --jobs 1 --engine-arg FLAGS", 0),
    ("report --engine ollama --fixtures IN/fixtures", 0),
    ("report IN/theirs.json --fixtures IN/fixtures", 0),
    ("compare IN/theirs IN/theirs.json --fixtures IN/fixtures", 0),
    ("validate IN/fixtures IN/invalid.jsonl", 1),
    (f"explain {MINE}", 0),
    (f"explain {ID} --engine vllm --fixtures IN/fixtures --inside --json --engine-arg FLAGS", 0),
    (f"explain {ID} --engine sglang --fixtures IN/fixtures --engine-arg FLAGS", 0),
    (f"explain {ID} --engine llamacpp --fixtures IN/fixtures --engine-arg FLAGS", 2),
    (f"explain {MINE} --engine-arg FLAGS", 2),
    (f"explain {ID} --engine ollama --fixtures IN/invalid.jsonl", 2),
    ("replay IN/raw.txt --request IN/request.json --expected IN/expected.json --engine ollama --json", 0),
    ("prompt --request IN/request.json --engine ollama", 0),
    ("prompt --request IN/request.json --engine llamacpp --model IN/tune.jinja --json", 0),
    (f"check {GLM} --request IN/request.json --engine vllm --engine-arg FLAGS --json", 0),
    ("fit --raw IN/raw.txt --tools IN/request.json --json", 0),
    ("fit IN/tune.jinja --engine llamacpp", 0),
    ("make-parser IN/tune.jinja --out parser --engine sglang --engine-arg FLAGS", 0),
    (f"sweep {MINE}", 0),
    (f"shrink {MINE} --seconds 1 --json", 0),
    (f"shrink {ID}.first-52 --engine vllm --fixtures IN/fixtures --seconds 0", 0),  # which ends inside a key
    (f"bug-report {MINE} --seconds 0", 0),
    (f"bisect {MINE} --versions 0.17.7,0.24.0", 0),
    (f"hunt --engine ollama --model {GLM} --tools IN/request.json --examples 12 --seconds 20 --jobs 1", 0),
    ("cost --engine llamacpp --model IN/tune.jinja --longest 400", 0),
    ("doctor IN/capture.txt", 1),
    ("doctor IN/capture.txt --json", 1),
    ("probe --base-url URL --key-env KEY --request IN/request.json --repeat 1 --json", 0),
]


@pytest.mark.parametrize(("line", "status"), COMMANDS)
def test_a_command_prints_and_writes_no_secret(line, status, given, written, capfd):
    named = {"FLAGS": FLAGS, "URL": given.url}
    words = [named.get(word, word.replace("IN/", f"{given.folder}/")) for word in line.split()]
    code, out, errors = command(capfd, *words)
    assert (code, bool(out or errors)) == (status, True), errors
    assert SECRET.found_in(out, errors) == []


def calls(given):
    """Each public name that takes a user's input in a way that no command does, with what it shows."""
    folder = given.folder
    with wb.engine("ollama") as ollama:
        case = ollama.replay(RAW, request=REQUEST, expected=EXPECTED)
        diagnosis = wb.doctor(CAPTURE)
        yield "engine", case.findings, case.parses, dict(case.traces), case.fixture.request
        yield "replay_capture", wb.replay_capture(diagnosis, ollama).cases[0].parses
        with wb.serve(ollama, say=[wb.Said(RAW)]) as server:
            answer = httpx.post(f"{server.url}/chat/completions", json=REQUEST | {"stream": True}, trust_env=False)
        assert {"argument", "output"} <= {*SECRET.found_in(answer.text)}  # the client gets what the model said
        yield "Said", server.diagnosis().to_json()
        yield "playground", wb.playground(RAW, tools=REQUEST, engine=ollama)
    fixtures = wb.load_fixtures(folder / "fixtures")
    yield "load_fixtures", fixtures, display.fixture(fixtures[0])
    yield "save_fixture", wb.save_fixture(case, "kept")
    yield "model", display.model(wb.model(folder / "tune.jinja"))
    yield "build_fixtures", wb.build_fixtures(folder / "tune.jinja", "built", scenarios=folder / "scenarios.json")
    yield "fit_output", wb.fit_output(RAW, TOOLS)
    runs = wb.load_runs(folder / "theirs", folder / "theirs.json", fixtures=folder / "fixtures")
    frames = (runs.cases, runs.checks, runs.steps, runs.findings, runs.causes, runs.fixtures)
    yield "load_runs", *(frame.to_json() for frame in frames)
    yield "stepper", wb.stepper(case), wb.stepper(diagnosis), wb.stepper(runs, ID)
    yield "token_chart", wb.token_chart(case)
    for name in ("explorer", "matrix", "endpoints", "fault_chart"):
        yield name, getattr(wb, name)(runs)


def shown(value):
    from IPython.core.formatters import DisplayFormatter

    bundle = value._repr_mimebundle_() if hasattr(value, "_repr_mimebundle_") else DisplayFormatter().format(value)
    state = value.get_state() if hasattr(value, "get_state") else None
    return f"{value!r} {bundle} {state}"


def test_a_call_shows_and_writes_no_secret(given, written, capfd):
    found = {name: SECRET.found_in(*map(shown, values)) for name, *values in calls(given)}
    assert {name: secrets for name, secrets in found.items() if secrets} == {}
    assert SECRET.found_in(*capfd.readouterr()) == []

    commands = {name.replace("-", "_") for name in typer.main.get_command(app).commands}
    tried = {line.split()[0].replace("-", "_") for line, _ in COMMANDS} | {"serve"}  # below
    assert commands - tried == {"lab", "engines", "retest"}  # which take no request or output of the user's
    in_the_browser = {"paste_box"}
    assert {*wb.__all__} - commands - {*found} - in_the_browser == {"list_engines", "remove_engine", "WorkbenchError"}


def test_the_search_finds_a_secret_that_is_split_escaped_and_packed(tmp_path):
    from workbench.views.html import packed

    page = f'<div data-state="{packed([{"text": char} for char in SECRET["output"][9:40]])}">'
    assert SECRET.found_in(page) == ["output"]


def workbench(*words):
    """In a process group of its own, which a service manager would signal as a whole."""
    line = [sys.executable, "-m", "workbench", *map(str, words)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, process_group=0)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_serve_has_saved_all_that_the_client_got_and_no_secret_at_any_time(ending, written):
    done = threading.Event()

    def slow(request):
        yield from (event(content=char) for char in f"So far {SECRET['header']}, TOKEN={SECRET['answer'][:40]}")
        yield from (event(reasoning=piece) for piece in (SECRET["late"][:20], SECRET["late"][20:]))
        yield from [event(content=" and on.")] * 200
        yield event(
            tool_calls=[
                {
                    "index": 0,
                    "id": "call_1",
                    "function": {"name": "shell", "arguments": json.dumps({"password": SECRET["late"]})},
                }
            ]
        )
        yield event(reasoning="last")
        done.wait(60)

    with provider(slow) as upstream, workbench("serve", "--upstream", upstream.url) as process:
        url, headers = process.stdout.readline().strip(), {"Authorization": f"Bearer {SECRET['header']}"}
        with httpx.stream("POST", f"{url}/chat/completions", json=REQUEST, headers=headers, trust_env=False) as answer:
            lines = answer.iter_lines()
            next(line for line in lines if "last" in line)
            under_way = SECRET.found_under(written)
            for child in psutil.Process(process.pid).children():
                child.send_signal(ending)
            os.killpg(process.pid, ending)
            printed = process.stdout.read()
        done.set()
    diagnosis = wb.doctor("captures")
    assert (under_way, SECRET.found_in(printed), diagnosis.errors) == ({}, [], [])
    assert (diagnosis.parse.content[:8], diagnosis.parse.reasoning_content[-5:]) == ("So far *", "*last")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_ended_leaves_no_secret(ending, given, written, tmp_path_factory):
    record = json.loads((given.folder / "fixtures/glm/mine.jsonl").read_text())
    many = write_lines(
        tmp_path_factory.mktemp("many") / "many.jsonl", *(record | {"id": f"glm/n{at}"} for at in range(400))
    )
    with workbench("run", "--engine", "ollama", "--fixtures", many, "--jobs", 1) as process:
        until(lambda: list(written.glob("temporary/workbench-*/**/*.gguf")))
        os.killpg(process.pid, ending)
        assert SECRET.found_in(process.stdout.read()) == []
    until(lambda: not list(written.glob("temporary/workbench-*")))


def test_a_page_holds_the_output_and_the_tools_and_no_conversation_or_template(given, written):
    class Silent:
        feed = finish = lambda *_: None

    wb.report(engine="ollama", fixtures=given.folder / "fixtures")
    wb.report(engine=Silent, model=given.folder / "tune.jinja", id="one-call")
    pages = {path.name: unpacked(path.read_bytes()).decode() for path in written.glob("work/reports/[!.]*.*")}
    assert [name for name, page in pages.items() if "merger" in page or "add_generation_prompt" in page] == []
    page = pages["ollama-0.24.0.html"]
    assert ("https://a.test" in page, "TOKEN=***" in page, "conversation is left out" in page) == (True,) * 3
    assert "merger" in wb.load_runs("reports/results")["ollama"].all_cases[0].fixture.request.messages[0].text


def test_a_page_of_an_earlier_release_is_written_anew(given, written):
    wb.report(given.folder / "theirs")
    manifest, page = json.loads(Path("reports/.manifest.json").read_text()), Path("reports/ollama-0.24.0.html")
    page.write_text(RAW)
    del manifest["pages"][page.stem]["fixtures_shown"]
    manifest["written"][page.name] = hashlib.sha256(page.read_bytes()).hexdigest()
    write_lines(Path("reports/.manifest.json"), manifest)
    wb.report(engine="ollama", id="glm/glm47--one-call")
    assert ID in page.read_text()


def test_a_refusal_that_quotes_the_conversation_is_not_published(given, written):
    request = REQUEST | {"messages": [{"role": "user", "content": [{"type": "nothing", "text": PRIVATE}]}]}
    with wb.engine("vllm") as vllm:
        case = vllm.replay("Hi.", request=request)
        wb.save_fixture(case, "refused")
        [published] = wb.run(vllm, "my-fixtures", jobs=1).all_cases
    assert ("Thursday" in case.reason, published.refused, "Thursday" in published.reason) == (True, True, False)


def test_the_engine_gets_keys_and_names_as_they_were_written(given):
    heard = []

    class Listens:
        def feed(self, text):
            heard.append(text)

        def finish(self):
            return None

    names = ["fw_rule_create_ipv4_allow", "hf_searchModelsByTask", "sk_Zq81mXv0Tt5LwB7nKd3Ya9Rc"]
    schema = {"type": "object", "properties": {"api_key": {"const": SECRET["default"]}, "password": {"type": "string"}}}
    runs = wb.run(Listens, model=GLM, tools=[tool(name, schema) for name in names], strategy="one", out=None, jobs=1)
    assert SECRET["default"] in "".join(heard)
    expected = [case.fixture.expected.tool_calls[0] for case in runs.all_cases]
    assert {call.name for call in expected} == {*names}
    assert {json.loads(call.arguments)["password"] for call in expected} >= {"sample", "Grüße, 東京 🫠"}
    assert SECRET.found_in(repr(expected)) == []
