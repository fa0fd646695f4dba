"""A test for the maintainers of vLLM, SGLang or Ollama, which shows one fault and needs only their source.

It calls the parsers as their own tests do, without the serving code around them. So a Python test is run before it is
handed out, and must give the very parse that the whole engine gave, for this output and for a plain call. A Go test
cannot be run without Ollama's source, and is only written where little stands between the parser and the client.
"""

import codecs
import hashlib
import json
import pprint
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from pathlib import Path

import jinja2
from gguf import TokenType

from workbench.corpus.generate import fixtures_for
from workbench.corpus.script import script_for
from workbench.corpus.strategies import chunk_ends
from workbench.engines.base import Engine, spoken
from workbench.engines.ollama.engine import Ollama
from workbench.engines.python.engine import PythonEngine
from workbench.engines.python.worker.protocol import TestOutcome
from workbench.engines.server.engine import as_a_gguf_ends
from workbench.engines.server.scripted_model import token_type
from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.judge.compare import arguments_or_text, parse_to_json
from workbench.judge.fault import Fault
from workbench.redact import mask
from workbench.runs.replay import replay_case
from workbench.searches.variants import sample_of
from workbench.text import utf8
from workbench.trace import NONSTREAM, Call, Json, Parse, Token

_FOLDERS = {"vllm": "tests/tool_parsers", "sglang": "test/registered/unit/function_call"}  # which their CI runs
_FUNCTIONS = {"parse_whole": "without streaming", "parse_stream": "streaming"}
_PARSER_FIELDS = ("tools", "tool_choice", "parallel_tool_calls", "chat_template_kwargs")  # of a request
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "test_templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


@dataclass(frozen=True)
class RegressionTest:
    text: str
    path: str  # where it belongs in the engine's tree
    command: str  # which runs it there
    was_run: bool


def check_engine(engine: Engine) -> PythonEngine | Ollama:
    if engine.settings.parser:
        raise InputError("A test for the engine's tree cannot use a made parser. Leave out --test.")
    if isinstance(engine, Ollama) or (isinstance(engine, PythonEngine) and engine.name in _FOLDERS):
        return engine
    raise InputError(f"A test can be written for vllm, sglang or ollama, and not for {engine.name}. Leave out --test.")


def regression_test(engine: PythonEngine | Ollama, case: Case, fault: Fault) -> RegressionTest:
    """Raises `InputError` where the parsers alone do not show the fault."""
    if fault.harm in (None, "harmless") or fault.finding.kind == "wrong-finish-reason":
        raise InputError(f"{case.fixture_id} harms no call or text, so no test can show it. Leave out --test.")
    if case.recovery == "swallowed" and case.source_map and case.source_map.meant is None:
        raise InputError(f"A test needs the call that {case.fixture_id} means. Give --expected, or leave out --test.")
    if isinstance(engine, Ollama):
        return _go_test(engine, case, fault)
    path = f"{_FOLDERS[engine.name]}/test_{_name(case, fault)}.py"
    return RegressionTest(_proven(engine, case, fault), path, f"pytest {path}", was_run=True)


def rerun(engine: Engine, text: str) -> dict[str, str | None]:
    """For each mode that a Python test has, what is wrong with the result, or None if it passes."""
    functions = [name for name in _FUNCTIONS if f"\ndef {name}():" in text]
    if not (functions and isinstance(engine, PythonEngine) and f"\nfrom {engine.name}." in text):
        raise InputError(
            f"That is no Python test that `bug-report` wrote for {engine.name}. Give its own engine, or run a test "
            "for Ollama with `go test` in the checkout."
        )
    results = {}
    for function in functions:
        outcome = engine.run_test(text, function)
        wrong = outcome["raised"] or f"the reasoning, content and calls are {outcome['parsed']}"
        results[_FUNCTIONS[function]] = wrong if outcome["fails"] else None
    return results


def _name(case: Case, fault: Fault) -> str:
    """With a hash, so that two tests of one parser can stand side by side."""
    fixture = sample_of(case).fixture
    digest = hashlib.sha256(ascii((fixture.raw, fixture.tools, fixture.thinking, fault.strategy)).encode()).hexdigest()
    parser = case.setup.tool_parser or case.setup.parser
    return re.sub(r"\W", "_", f"{parser}_regression_{digest[:6]}".lower(), flags=re.ASCII)


def _title(fault: Fault) -> str:
    return fault.cause.sentence if fault.cause else "The response differs from what the model wrote."


def _expected(case: Case) -> Parse:
    return (case.source_map and case.source_map.meant) or Parse()


def _go_test(engine: Ollama, case: Case, fault: Fault) -> RegressionTest:
    script = as_a_gguf_ends(script_for(*sample_of(case)))
    setup, expected = engine.setup_of(script.model), _expected(case)
    is_cut = (case.parses[fault.strategy].exception or "").startswith("StreamCut")
    is_translated = case.api not in ("chat", "ollama") or script.request.beyond_tools
    if is_cut or is_translated or case.setup.parser != setup.describe()["parser"]:
        raise InputError(
            "A Go test calls one of Ollama's parsers alone, and this fault may lie in the endpoint, the request's "
            "other fields or llama-server. Leave out --test."
        )
    # Ollama's own runner gives the parser every token but the last. llama-server gives it what it asks for.
    tokens = spoken(script) if engine.runs_llama_server else script.tokens
    control = [token.text for token in tokens if token_type(token, script.model) == TokenType.CONTROL]
    folder, name = "model/parsers" if setup.parser else "tools", _name(case, fault)
    function = f"Test{name.title().replace('_', '')}"
    text = _TEMPLATES.get_template("ollama.go.jinja").render(
        go=_go_literal,
        function=function,
        title=_title(fault),
        parser=setup.parser,
        is_openai=case.api == "chat",
        template=mask(setup.go_template.text) if setup.go_template else "",
        prompt=script.generation_prompt,
        think=json.dumps(case.config["think"]),
        tools=json.dumps(sample_of(case).fixture.tools, ensure_ascii=False),
        chunks=[text for (text,) in _deltas(tokens, "token", None) if text],
        special=list(dict.fromkeys(control)) if engine.runs_llama_server else [],
        calls=json.dumps(parse_to_json(expected)["tool_calls"], ensure_ascii=False),
        texts=expected if fault.harm == "damaged-text" else None,
    )
    return RegressionTest(text, f"{folder}/{name}_test.go", f"go test ./{folder} -run {function}", was_run=False)


def _go_literal(text: str) -> str:
    """Go's writing of a string, in which whatever a model wrote stays a string."""
    if '"' in text and "`" not in text and text.isprintable():
        return f"`{text}`"
    escaped = ""
    for char in text:
        if char.isascii():
            escaped += json.dumps(char)[1:-1]
        else:
            escaped += char if char.isprintable() else "".join(f"\\x{byte:02x}" for byte in utf8(char))
    return f'"{escaped}"'


def _proven(engine: PythonEngine, case: Case, fault: Fault) -> str:
    function = "parse_whole" if fault.strategy == NONSTREAM else "parse_stream"
    control, control_strategy = _plain_call(engine, case), NONSTREAM if fault.strategy == NONSTREAM else "token"
    detail = ""
    for server in _servers(engine.name, bool(sample_of(case).fixture.thinking)):
        text = _written(case, fault, server)
        outcome = engine.run_test(text, function)
        if outcome["raised"]:
            detail = f" ({outcome['raised']})"
        if not outcome["fails"] or not _is_the_same(outcome, case.parses[fault.strategy]):
            continue
        # A test that loses every call would give the same result as a lost call, and no fix would make it pass.
        sound = _written(control, replace(fault, strategies=(control_strategy,)), server)
        if _is_the_same(engine.run_test(sound, function), control.parses[control_strategy]):
            return text
    raise InputError(
        f"On their own, the parsers of {case.engine} do not give this result{detail}. It needs the serving code or "
        "the model's own tokenizer, so no test was written. The report's commands show it."
    )


def _servers(engine: str, thinks: bool) -> Iterator[Json]:
    """What SGLang's server works out from the model, the likeliest first. Whichever gives its results will do."""
    if engine != "sglang":
        yield {}
        return
    for keeps, forces in product((False, True), (thinks, not thinks)):
        yield {"FORCE_REASONING": forces, "KEEPS_STOP_TOKEN": keeps}


def _plain_call(engine: PythonEngine, case: Case) -> Case:
    fixture = sample_of(case).fixture
    wanted = "--reasoned-call" if fixture.thinking else "--one-call"
    scenarios = fixtures_for(fixture.model, hub=engine.settings.hub).fixtures
    plain = max(scenarios, key=lambda other: (other.id.endswith(wanted), other.id.endswith("--one-call")))
    control = replay_case(engine, plain, ["token"])
    if not control.parses:
        raise InputError(
            f"A test is checked against {plain.id}, which has no result: {control.reason}. Leave out --test."
        )
    return control


def _is_the_same(outcome: TestOutcome, served: Parse) -> bool:
    if outcome["parsed"] is None or served.exception:
        _, _, words = (outcome["raised"] or "").partition(": ")
        return bool(outcome["raised"] and served.exception) and words in str(served.exception)
    reasoning, content, calls = outcome["parsed"]
    return _gist(Parse(content, reasoning, tuple(Call(*call) for call in calls))) == _gist(served)


def _gist(parse: Parse) -> str:
    calls = [(call.name, arguments_or_text(call) if call.arguments else "") for call in parse.tool_calls]
    return json.dumps([(parse.reasoning_content or "").strip(), (parse.content or "").strip(), calls])


def _written(case: Case, fault: Fault, server: Json) -> str:
    engine, (fixture, tokenization) = case.build.name, sample_of(case)
    script, expected = script_for(fixture, tokenization), _expected(case)
    stop = script.stop.text if script.stop else None
    markers = {token.text: token.kind for token in (*fixture.model.tokens, *script.tokens, script.stop) if token}
    body = script.request.body | {"tools": fixture.tools}
    constants: Json = {
        "TOOL_PARSER": case.setup.tool_parser,
        "REASONING_PARSER": case.setup.reasoning_parser,
        **server,
        "REQUEST": {name: body[name] for name in _PARSER_FIELDS if name in body},
        "END_OF_PROMPT": fixture.generation_prompt,
        "DELTAS": _deltas(script.tokens, fault.strategy, stop),
        "EXPECTED_CALLS": [(call.name, arguments_or_text(call)) for call in expected.tool_calls],
        "EXPECTED_REASONING": (expected.reasoning_content or "").strip(),
        "EXPECTED_CONTENT": (expected.content or "").strip(),
        "STOP_TOKEN": stop,
        "ADDED_TOKENS": [text for text, kind in markers.items() if kind == "added"],
        "SPECIAL_TOKENS": [text for text, kind in markers.items() if kind == "special"],
    }
    if engine == "sglang":
        del constants["END_OF_PROMPT"]
    checks_text = fault.harm == "damaged-text"
    if not checks_text:
        del constants["EXPECTED_REASONING"], constants["EXPECTED_CONTENT"]
    return _TEMPLATES.get_template(f"{engine}.py.jinja").render(
        title=textwrap.fill(_title(fault), 80),
        constants={name: _literal(value, len(name) + 3) for name, value in constants.items()},
        truncated=fixture.truncated,
        checks_text=checks_text,
        # Without streaming it is the same fault, or else the control.
        whole=NONSTREAM in fault.finding.strategies or not case.harms.get(NONSTREAM),
        stream=fault.strategy != NONSTREAM,
    )


def _deltas(tokens: Sequence[Token], strategy: str, stop: str | None) -> list[list[str]]:
    """The texts of each delta's tokens. A character that spans tokens goes with the last of them."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    texts = [decoder.decode(token.data) for token in tokens]
    ends = chunk_ends("one" if strategy == NONSTREAM else strategy, tokens)
    deltas = [texts[start:end] for start, end in pairwise([0, *ends])]
    if stop and all(len(delta) == 1 for delta in deltas):
        deltas.append([stop])
    elif stop:
        deltas[-1].append(stop)
    return deltas


def _literal(value: object, indent: int) -> str:
    """Python's own writing of a value, in which whatever a model wrote stays a string."""
    text = pprint.pformat(value, width=88 - indent, compact=True, sort_dicts=False)
    return text.replace("\n", "\n" + " " * indent)
