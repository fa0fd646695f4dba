import json
import re

import pytest
from captures import (
    ASK,
    HARBOUR,
    OBAN,
    OPEN,
    SOUND,
    alarms,
    assistant,
    call,
    chunk,
    command,
    counted,
    part,
    reply,
    request,
    sse,
    stream,
    tool,
    whole,
)

from workbench.diagnosis.doctor import doctor
from workbench.diagnosis.layers import codes
from workbench.diagnosis.reading.wordings import wordings
from workbench.diagnosis.rules.dialects import dialects

GLM, KIMI = "zai-org/GLM-4.7", "moonshotai/Kimi-K2-Instruct"
LLAMA = "meta-llama/Llama-3.3-70B-Instruct"
UIG = '{"harbour": "Uig"}'
LEAK = "<tool_call>tides<arg_key>harbour</arg_key><arg_value>Oban</arg_value></tool_call>"
STOP = "Capture stopped: the client hung up"
NAMED = {"type": "function", "function": {"name": "tides"}}
SECOND = {"id": "call_d4e5f6", "name": "tides"}


def at(host, body):
    return f"POST https://{host}/v1/chat/completions\n\n{json.dumps(body)}"


def nested(depth):
    return {"type": "object", "properties": {"a": nested(depth - 1)}} if depth else {"type": "string"}


def turn(id="call_a1b2c3", arguments=OBAN, result="06:10", **fields):
    return assistant(call(arguments, id), **fields), reply(id, result)


def tools_of(size):
    return [tool(f"t{place}", description="x" * 1900) for place in range(size // 2050)]


def refusal(status, message):
    return f"HTTP/1.1 {status} No\n\n{json.dumps({'error': {'message': message}})}"


def user(content):
    return ASK | {"content": content}


# For each code, sources that fire it and then a near miss.
CASES = [
    ("paste-shortened", [stream(OPEN, part('{"harbour": "O...'))], [stream(OPEN, part('{"harbour": "O..."}'))]),
    ("paste-wrapped", [stream(*SOUND).replace("Oban", "Ob\nan")], [stream(*SOUND).replace(", ", ",\n")]),
    ("paste-unreadable", [stream(*SOUND) + '{"a" 1}'], [stream(*SOUND) + '{"a": 1}']),
    (
        "error-unexplained",
        ["JSON Parse error: Expected '}'"],
        ["JSON Parse error: Expected '}'", stream(OPEN, part("{"))],
    ),
    (
        "tool-spec-invalid",
        [request(tools=[tool(parameters={"required": "a"})])],
        [request(tools=[tool(parameters={})])],
    ),
    (
        "tool-spec-invalid",
        [request(tools=[tool()["function"]])],
        [{"model": "m", "input": "Hi", "tools": [tool()["function"]]}],
    ),
    ("tool-spec-invalid", [request(tools=[tool(), tool()])], [request(tools=[tool(), {"type": "web_search"}])]),
    ("tool-spec-invalid", [request(tools=[tool("tide table")])], [request(tools=[tool("tide.table")])]),
    ("tool-spec-invalid", [request(tools=json.dumps([tool()]))], [request(tools=None)]),
    ("tool-spec-invalid", [request(tools=[tool("other")], tool_choice=NAMED)], [request(tool_choice=NAMED)]),
    ("tool-spec-invalid", [refusal(400, "invalid_tool_spec_parse")], [refusal(400, "invalid model")]),
    (
        "tool-spec-too-large",
        [at("nano-gpt.com", request(tools=tools_of(220_000)))],
        [at("nano-gpt.com", request(tools=tools_of(190_000)))],
    ),
    (
        "tool-spec-too-large",
        ["Error: 400 tool_spec_too_large"],
        [at("nano-gpt.com.example.test", request(tools=tools_of(220_000)))],
    ),
    ("schema-complex", [request(tools=[tool(parameters=nested(5))])], [request(tools=[tool(parameters=nested(4))])]),
    ("schema-complex", [request(tools=tools_of(70_000))], [request(tools=tools_of(50_000))]),
    (
        "schema-complex",
        [request(tools=[tool(parameters={"properties": dict.fromkeys("abcdefghijklm", True)})])],
        [request(tools=[tool(parameters={"properties": dict.fromkeys("abcdefghijklm", True), "required": ["a"]})])],
    ),
    ("tool-choice-unsupported", [request(model=GLM, tool_choice="required")], [request(tool_choice="required")]),
    ("parallel-calls-on", [request(parallel_tool_calls=True)], [request(parallel_tool_calls=False)]),
    (
        "tool-stream-without-stream",
        [request(model=GLM, tool_stream=True)],
        [request(model=GLM, tool_stream=True, stream=True)],
    ),
    (
        "output-truncated",
        [stream(OPEN, part('{"har'), finish="length")],
        [stream({"content": "It is"}, finish="length")],
    ),
    ("context-too-long", [refusal(400, "the request exceeds the available context size")], [refusal(400, "too late")]),
    ("capture-stopped", [stream(OPEN, finish=None, done=False) + STOP], [stream(*SOUND) + STOP]),
    ("arguments-merged", [f"bad arguments: {OBAN}{UIG}"], [f"Error: bad arguments: {OBAN}"]),
    ("answer-empty", [request(), whole()], [request(*turn()), whole()]),
    ("connection-failed", ["httpx.ConnectError: [Errno 111] Connection refused"], ["httpx.ReadTimeout: timed out"]),
    ("tools-not-loaded", ['level=WARN error="toolset not started"'], ['level=WARN error="server not started"']),
    ("finish-reason-unknown", [whole(content="At", finish="gave_up")], [whole(content="At six.", finish="eos")]),
    ("tool-reply-repeated", [request(*turn(), reply())], [request(*turn(), *turn())]),
    ("history-malformed", [request(*turn(result={"at": 6}))], [request(*turn(result=[{"type": "text", "text": "6"}]))]),
    ("output-swallowed", [counted(whole(), 57)], [counted(whole(), 57, reasoning_tokens=55)]),
    ("template-failed", [refusal(500, "Can only get item pairs from a mapping.")], [refusal(500, "No mapping")]),
    ("request-rejected", [refusal(401, "who?")], [refusal(500, "oops")]),
    ("tool-reply-unknown-id", [request(assistant(call()), reply("mine"))], [request(*turn())]),
    (
        "tool-reply-unknown-id",
        [request(reply())],
        [{"model": "m", "previous_response_id": "r", "input": [{"type": "function_call_output", "call_id": "c"}]}],
    ),
    (
        "tool-reply-missing",
        [request(assistant(call(), call(id="b")), reply())],
        [request(assistant(call(), call(id="b")), reply("b"), reply())],
    ),
    (
        "tool-reply-as-user",
        [request(assistant(call()), user("Tool result: 06:10"))],
        [request(assistant(call()), user("And at Uig?"))],
    ),
    (
        "call-flattened",
        [request(assistant(content=f'{{"name": "tides", "arguments": {OBAN}}}'), reply())],
        [request(assistant(content="The tides tool (not yet used) can."), user("Do."))],
    ),
    (
        "call-flattened",
        [request(), stream(*SOUND), request(assistant(content="Looking."), user("06:10"))],
        [request(), stream(*SOUND), request(*turn())],
    ),
    ("call-id-form", [request(*turn(), model=KIMI)], [request(*turn("functions.tides:0"), model=KIMI)]),
    ("call-id-form", [request(*turn("functions.other:0"), model=KIMI)], [stream(*SOUND), request(*turn(), model=KIMI)]),
    ("call-id-form", [at("api.mistral.ai", request(*turn()))], [at("api.mistral.ai", request(*turn("a1b2c3d4e")))]),
    (
        "call-id-form",
        [request(*turn(), model="mistral-large-latest")],
        [request(*turn(), model="mistralai/Devstral-Small-2507")],
    ),
    (
        "reasoning-dropped",
        [request(*turn(), model="deepseek-v4-pro")],
        [request(*turn(), model="deepseek-v4-pro", thinking={"type": "disabled"})],
    ),
    (
        "reasoning-dropped",
        [stream({"reasoning": "Hm."}, *SOUND), request(*turn(), model=GLM)],
        [stream({"reasoning": "Hm."}, *SOUND), request(*turn(reasoning_content="Hm."), model=GLM)],
    ),
    (
        "retry-loop",
        [request(*turn("a"), *turn("b"), *turn("c"))],
        [request(*turn("a"), *turn("b", result="wait"), *turn("c"))],
    ),
    (
        "retry-loop",
        [request(*turn("a", "{"), *turn("b", "{{"), *turn("c", ""))],
        [request(*turn("a", "{"), *turn("b"))],
    ),
    (
        "history-changed",
        [request(), stream(*SOUND), request(*turn(), tools=[tool(description="New.")])],
        [request(), stream(*SOUND), request(*turn())],
    ),
    ("history-invalid-json", [request(*turn(arguments="{"))], [request(*turn(arguments="{}"))]),
    (
        "client-differs",
        [stream(*SOUND), request(*turn(arguments=UIG))],
        [stream(*SOUND), request(*turn(arguments='{"harbour":"Oban"}'))],
    ),
    (
        "client-differs",
        [request(), stream(*SOUND), request(assistant(call(id="mine")), reply())],
        [request(*turn("earlier", UIG)), stream(*SOUND)],
    ),
    (
        "client-differs",
        [stream(*SOUND, part(UIG, 1, **SECOND)), request(*turn())],
        [
            stream(*SOUND, part(UIG, 1, **SECOND)),
            request(assistant(call(UIG, SECOND["id"]), call()), reply(), reply(SECOND["id"])),
        ],
    ),
    (
        "parsed-too-early",
        [stream(*SOUND), request(*turn(arguments='{"harbour": '))],
        [stream(OPEN, part('{"harbour": ')), request(*turn(arguments='{"harbour": '))],
    ),
    (
        "parsed-too-early",
        [stream(*SOUND), "JSONDecodeError: Expecting value"],
        [stream(OPEN, part("{"), part('"')), "JSONDecodeError: Expecting value"],
    ),
    (
        "arguments-invalid-json",
        [stream(OPEN, part(OBAN[:-1]))],
        [stream(OPEN, part('{"harbour": "\\ud83c'), part('\\udf0a"}'))],
    ),
    ("arguments-invalid-json", [whole(call(""))], [whole(call("{}"))]),
    ("arguments-invalid-json", [whole(call(json.dumps(OBAN)))], [stream(OPEN, part(OBAN[:-1]), finish="length")]),
    ("arguments-not-string", [whole(call({"harbour": "Oban"}))], [whole(call())]),
    (
        "arguments-schema",
        [request(), whole(call('{"harbour": 7}'))],
        [request(), whole(call('{"harbour": "7", "more": 1}'))],
    ),
    ("arguments-resent", [stream(*SOUND, part(OBAN))], [stream(OPEN, part('{"a": '), part('{"a": 1}'), part("}"))]),
    (
        "arguments-resent",
        [stream(OPEN, part(OBAN[:4]), part(OBAN[:13]), part(OBAN))],
        [stream(OPEN, part('{"a": '), part('{"b": 1}'))],
    ),
    ("index-missing", [stream(part(OBAN, None, **SECOND))], [whole(call())]),
    ("index-missing", [stream(part(OBAN, 1, **SECOND))], [stream(part(OBAN, 0, **SECOND))]),
    (
        "index-reused",
        [stream(*SOUND, part(UIG, 0, **SECOND))],
        [stream(OPEN, part("", 1, **SECOND), part(OBAN), part(UIG, 1))],
    ),
    ("index-changed", [stream(OPEN, part(OBAN, 1, "call_a1b2c3"))], [stream(OPEN, part(OBAN, 0, "call_a1b2c3"))]),
    (
        "name-repeated",
        [stream(OPEN, part(OBAN, name="tides"))],
        [request(), stream(part(id="c", name="ti"), part(name="des"), part(OBAN, name=""))],
    ),
    ("id-missing", [stream(part(OBAN, name="tides"))], [stream(part(name="tides"), part(OBAN, id="late"))]),
    ("id-changed", [stream(OPEN, part(OBAN, id="other"))], [stream(OPEN, part(OBAN, id=""))]),
    ("id-repeated", [stream(OPEN, part(OBAN, id="call_a1b2c3"))], [stream(*SOUND)]),
    ("id-shared", [whole(call(), call(UIG))], [whole(call(), call(id="b"))]),
    ("tool-unknown", [request(), whole(call(name="functions.tides"))], [whole(call(name="functions.tides"))]),
    ("tool-choice-ignored", [request(tool_choice="required"), whole(content="No.")], [request(), whole(content="No.")]),
    ("tool-choice-ignored", [request(tool_choice="none"), whole(call())], [request(tool_choice=NAMED), whole(call())]),
    (
        "tools-unsupported",
        [refusal(400, "tiny does not support tools")],
        [refusal(400, "tiny does not support images")],
    ),
    (
        "marker-leaked",
        [request(model=GLM), stream({"content": "<tool_"}, {"content": LEAK[6:]}, finish="stop")],
        [request(model=GLM), whole(content="It writes `<tool_call>`, or [TOOL_CALLS].")],
    ),
    (
        "marker-leaked",
        [request(), whole(call('{"harbour": "Oban</arg_value>"}'))],
        [request(user("Look up Oban</arg_value>")), whole(call('{"harbour": "Oban</arg_value>"}'))],
    ),
    ("marker-leaked", [whole(reasoning=LEAK)], [whole(call(), reasoning=LEAK)]),
    (
        "call-in-content",
        [request(model=LLAMA), whole(content=f'{{"name": "tides", "parameters": {OBAN}}}')],
        [request(), whole(content=f'{{"name": "Ann", "parameters": {OBAN}}}')],
    ),
    (
        "finish-reason-wrong",
        [request(), stream(*SOUND, finish="stop")],
        [request(tool_choice=NAMED), stream(*SOUND, finish="stop")],
    ),
    (
        "finish-reason-wrong",
        [stream({"content": "Hi"})],
        [stream(*SOUND, done=False) + sse([chunk(finish="tool_calls")])],
    ),
    (
        "frame-corrupt",
        [stream(*SOUND).replace('"assistant"}', '"assistant"')],
        [stream(*SOUND).replace("\n\n", '\n\ndata: {"cost": 1}\n\n', 1)],
    ),
    ("stream-cut", [stream(*SOUND[:2], finish=None, done=False)], [stream(*SOUND, done=False)]),
    ("parser-failed", [refusal(500, f"Failed to parse input at pos 0: {LEAK}")], [refusal(500, "Failed to load")]),
    (
        "server-error",
        [stream(OPEN, finish=None, done=False) + sse([{"error": "overloaded"}])],
        [whole(call()) | {"error": None}],
    ),
    (
        "rate-limited",
        ["openai.RateLimitError: Error code: 429 - {'error': {'message': 'Slow down'}}"],
        ["HTTP/1.1 502 Bad Gateway\n\n<html>429</html>"],
    ),
]
USUAL = {code: (usual.layer, usual.severity) for code, usual in codes().items()}


@pytest.mark.parametrize(("code", "faulty", "near_miss"), CASES, ids=[case[0] for case in CASES])
def test_a_code_fires_and_its_near_miss_does_not(code, faulty, near_miss):
    assert USUAL[code] in [(found.layer, found.severity) for found in doctor(*faulty).findings if found.code == code]
    assert USUAL[code][1] not in [found.severity for found in doctor(*near_miss).findings if found.code == code]
    assert code not in alarms(*near_miss)


def test_each_code_has_a_case_and_each_rule_a_source():
    assert {case[0] for case in CASES} == USUAL.keys() - {"answer-unexpected"}  # which only a probe can know
    for rule in (*dialects(), *wordings()):
        assert rule.code in USUAL
        assert re.match("https://", rule.source)


def test_a_surrogate_pair_split_across_deltas_is_one_character():
    diagnosis = doctor(request(), stream(OPEN, part('{"harbour": "\ud83c'), part('\udf0a"}')))
    assert (diagnosis.findings, diagnosis.captures[0].trace.parse.tool_calls[0].arguments) == ((), '{"harbour": "🌊"}')


@pytest.mark.parametrize(
    ("deltas", "code", "step"),
    [
        ((OPEN, part('{"harbour"'), part(' "Oban"'), part("}")), "arguments-invalid-json", 3),
        ((OPEN, part('{"harbour": "O'), part("ban")), "arguments-invalid-json", 3),
        ((*SOUND, part(OBAN[:5]), part(OBAN[5:])), "arguments-resent", 4),
        ((*SOUND, part(UIG, 0, **SECOND)), "index-reused", 4),
        (({"content": "Sure. "}, {"content": "<tool"}, {"content": "_call>"}, *SOUND), "marker-leaked", 2),
    ],
)
def test_one_fault_is_one_finding_at_the_first_bad_chunk(deltas, code, step):
    (found,) = doctor(request(), stream(*deltas)).findings
    assert (found.code, found.step, found.where) == (code, step, f"paste 2:{2 * step + 1} (chunk {step + 1})")


def test_the_parse_separates_calls_that_a_client_would_merge():
    diagnosis = doctor(stream(*SOUND, part(UIG, 0, **SECOND)))
    assert [each.arguments for each in diagnosis.parse.tool_calls] == [OBAN, UIG]
    assert [each.arguments for each in diagnosis.captures[0].trace.parse.tool_calls] == [OBAN + UIG]


@pytest.mark.parametrize(
    ("sources", "words"),
    [
        ([request(tools=[7])], "lies with the request's shape or settings (tool-spec-invalid at paste 1:1 $.tools[0])"),
        ([request(reply())], "lies with the client's replay"),
        ([stream(*SOUND), request(*turn(arguments='"Oban"}'))], "lies with the client's assembly"),
        ([whole(call("{"))], "a capture with logprobs would show whether the parser did it or the model wrote it so"),
        ([request(*turn(arguments="{"))], "that turn's response would settle it"),
        (
            [request(model=GLM, tool_choice="required")],
            "suspect the request's shape or settings (tool-choice-unsupported); a capture",
        ),
        ([stream(*SOUND)], "the request would let"),
        ([request(), stream(*SOUND)], "next request would show"),
        ([request(), stream(*SOUND), request(*turn())], "No fault shows; if the application fails only at times"),
    ],
)
def test_the_verdict_names_a_layer_or_the_capture_that_would_settle_it(sources, words):
    assert words in doctor(*sources).verdict


def test_the_provider_can_be_named():
    body = request(tools=tools_of(220_000))
    assert alarms(body) == {"schema-complex"}
    assert alarms(body, provider="https://nano-gpt.com/api/v1") == {"tool-spec-too-large"}


def test_rates():
    exchanges = [
        ("a.test", "x", stream(*SOUND)),
        ("a.test", "x", stream(*SOUND[:2])),
        ("a.test", "x", json.dumps(whole(call()))),
        ("a.test", "y", stream(*SOUND)),
        ("b.test", "x", stream(*SOUND)),
    ]
    log = "\n".join(f"{at(host, request(model=model))}\n{answer}" for host, model, answer in exchanges)
    assert [tuple(vars(rate).values()) for rate in doctor(log).rates] == [
        ("a.test", "x", True, 1, 2, {"arguments-invalid-json": 1}),
        ("a.test", "x", False, 0, 1, {}),
        ("a.test", "y", True, 0, 1, {}),
        ("b.test", "x", True, 0, 1, {}),
    ]


def with_logprobs(tokens, count):
    steps = [chunk(logprobs={"content": [{"token": "?", "bytes": list(token)}]}) for token in tokens]
    return sse([*steps, chunk(finish="stop") | {"usage": {"completion_tokens": count}}])


@pytest.mark.parametrize(
    ("response", "recovered"),
    [
        (whole(content=LEAK, reasoning="Hm."), (f"Hm.</think>{LEAK}", "content", False, True)),
        (whole(content=LEAK), (LEAK, "content", False, False)),
        (whole(reasoning=f"Hm.{LEAK}"), (f"Hm.{LEAK}", "reasoning", False, True)),
        (refusal(500, f"Failed to parse input at pos 9: {LEAK}\n!"), (f"{LEAK}\n!", "error", False, False)),
        ("Error: error parsing tool call: raw='{a}', err=invalid character", ("{a}", "error", False, False)),
        ({"error": {"code": "tool_use_failed", "failed_generation": "<f>\n🌊"}}, ("<f>\n🌊", "error", False, False)),
        (with_logprobs([b"T\xc3", b"\xb3r", b"<|user|>"], 3), ("Tór", "logprobs", True, None)),
        (with_logprobs([b"only", b" some"], 9), None),
        (whole(call()), None),
    ],
    ids=range(9),
)
def test_raw_output_is_recovered(response, recovered):
    outputs = doctor(request(model=GLM), response).raw_outputs
    assert [(raw.text, raw.origin, raw.exact, raw.thinking) for raw in outputs] == ([recovered] if recovered else [])
    assert all((raw.model, raw.tools) == (GLM, [tool(parameters=HARBOUR)]) for raw in outputs)


def test_the_command(tmp_path, capsys):
    (asked := tmp_path / "request.json").write_text(json.dumps(request()))
    (answer := tmp_path / "stream.sse").write_text(stream(*SOUND))
    status, out, _ = command(capsys, "doctor", asked, answer, "--json")
    assert (status, json.loads(out)["parse"]["tool_calls"]) == (
        0,
        [{"name": "tides", "arguments": {"harbour": "Oban"}}],
    )
    answer.write_text(at("a.test", request(model="\x1b[2J")) + "\n" + stream(*SOUND[:2]) * 2)
    status, out, _ = command(capsys, "doctor", answer)
    assert (status, "\x1b" in out) == (1, False)
    assert "streamed: 2 of 2 failed (arguments-invalid-json ×2)" in out
    status, out, err = command(capsys, "doctor", tmp_path / "missing.sse")
    assert (status, out, err.count("\n")) == (2, "", 1)


def test_a_key_is_judged_as_sent_and_shown_masked():
    key = "sk-0123456789abcdefghij"
    schema = {"type": "object", "properties": {"harbour": {"type": "string", "pattern": "^sk-[a-z0-9]+$"}}}
    diagnosis = doctor(request(tools=[tool(parameters=schema)]), whole(call(json.dumps({"harbour": key}))))
    assert (diagnosis.findings, "0123" in json.dumps(diagnosis.to_json())) == ((), False)


def test_logprobs_are_replayed_under_the_requests_thinking_switch():
    asked = request(model=GLM, chat_template_kwargs={"enable_thinking": False})
    (raw,) = doctor(asked, with_logprobs([LEAK.encode()], 1)).raw_outputs
    assert raw.thinking is False
