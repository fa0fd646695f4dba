"""A pytest file for the maintainers of vLLM or SGLang, which shows one fault and needs only their engine.

It calls the parsers as their own tests do, without the serving code around them. So it is run before it is handed
out, and must give the very parse that the whole engine gave, for this output and for a plain call.
"""

import codecs
import json
import pprint
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path

import jinja2

from workbench.corpus.script import script_for
from workbench.corpus.strategies import chunk_ends
from workbench.engines.base import Engine
from workbench.engines.python.engine import PythonEngine
from workbench.engines.python.worker.protocol import TestOutcome
from workbench.errors import InputError
from workbench.judge.case import Case
from workbench.judge.compare import arguments_or_text
from workbench.judge.fault import Fault
from workbench.runs.ranking import scenarios_of
from workbench.runs.replay import replay_case
from workbench.searches.variants import sample_of
from workbench.trace import NONSTREAM, Call, Json, Parse, Token

_ENGINES = ("vllm", "sglang")
_PARSER_FIELDS = ("tools", "tool_choice", "parallel_tool_calls", "chat_template_kwargs")  # of a request
_NOT_FOR_A_DOCSTRING = re.compile(r"[^A-Za-z0-9 .,:'$-]")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "test_templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def check_engine(engine: Engine) -> PythonEngine:
    if not isinstance(engine, PythonEngine) or engine.name not in _ENGINES:
        raise InputError(f"A test can be written for vllm or sglang, and not for {engine.name}. Leave out --test.")
    return engine


def regression_test(engine: PythonEngine, case: Case, fault: Fault) -> str:
    """The file's text. Raises `InputError` where the parsers alone do not show the fault."""
    if fault.harm in (None, "harmless") or fault.finding.kind == "wrong-finish-reason":
        raise InputError(f"{case.fixture_id} harms no call or text, so no test can show it. Leave out --test.")
    if case.recovery == "swallowed" and case.source_map and case.source_map.meant is None:
        raise InputError(f"A test needs the call that {case.fixture_id} means. Give --expected, or leave out --test.")
    function = "parse_whole" if fault.strategy == NONSTREAM else "parse_stream"
    control, control_strategy = _plain_call(engine, case), NONSTREAM if fault.strategy == NONSTREAM else "token"
    title, detail = fault.cause.sentence if fault.cause else fault.finding.kind, ""
    for server in _servers(engine.name, bool(sample_of(case).fixture.thinking)):
        text = _written(case, fault, server, title)
        outcome = engine.run_test(text, function)
        if outcome["raised"]:
            detail = f" ({outcome['raised']})"
        if not outcome["fails"] or not _is_the_same(outcome, case.parses[fault.strategy]):
            continue
        # A test that loses every call would give the same result as a lost call, and no fix would make it pass.
        sound = _written(control, replace(fault, strategies=(control_strategy,)), server, title)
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
    wanted = "reasoned-call" if fixture.thinking else "one-call"
    scenarios = scenarios_of(fixture.model, engine)
    plain = next((other for other in scenarios if other.id.endswith(f"--{wanted}")), scenarios[0])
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


def _written(case: Case, fault: Fault, server: Json, title: str) -> str:
    engine, (fixture, tokenization) = case.build.name, sample_of(case)
    script, expected = script_for(fixture, tokenization), (case.source_map and case.source_map.meant) or Parse()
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
        title=_NOT_FOR_A_DOCSTRING.sub("", title),
        name=re.sub(r"\W", "_", f"{case.setup.tool_parser}_{fault.finding.kind}", flags=re.ASCII),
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
    text = pprint.pformat(value, width=100 - indent, compact=True, sort_dicts=False)
    return text.replace("\n", "\n" + " " * indent)
