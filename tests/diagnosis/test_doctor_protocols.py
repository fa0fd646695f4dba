"""Traffic that each API takes gets notes at most, and traffic that it refuses gets its layer."""

import json

import pytest
from captures import ASK, HARBOUR, OBAN, SOUND, alarms, assistant, call, reply, request, sse, stream, tool, whole

from workbench.diagnosis.doctor import doctor
from workbench.judge.compare import parse_to_json

INPUT = {"harbour": "Oban"}
CLOSED = HARBOUR | {"additionalProperties": False}
USE = {"type": "tool_use", "id": "toolu_a1b2c3", "name": "tides", "input": INPUT}
RESULT = {"type": "tool_result", "tool_use_id": "toolu_a1b2c3", "content": "06:10"}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"}
TEXT = {"type": "text", "text": "So."}
ITEM = {"type": "function_call", "call_id": "call_a1b2c3", "name": "tides", "arguments": OBAN}
OUTPUT = {"type": "function_call_output", "call_id": "call_a1b2c3", "output": "06:10"}
FLAT = {"type": "function", "name": "tides", "parameters": HARBOUR}
NAMED = {"type": "function", "function": {"name": "tides"}}
FUNCTION_CALL = {"functionCall": {"name": "tides", "args": INPUT}}
SIGNED = FUNCTION_CALL | {"thoughtSignature": "c2lnbmVk"}
FUNCTION_RESPONSE = {"functionResponse": {"name": "tides", "response": {"at": "06:10"}}}
TOOL_USE = {"toolUseId": "tooluse_a1b2c3", "name": "tides"}
CUSTOM = {"id": "call_a1b2c3", "type": "custom", "custom": {"name": "log", "input": "not JSON"}}
CUSTOM_ITEM = {"type": "custom_tool_call", "call_id": "call_a1b2c3", "name": "log", "input": "not JSON"}


def said(role, *blocks):
    return {"role": role, "content": list(blocks)}


def claude(*messages, **fields):
    tools = [{"name": "tides", "input_schema": HARBOUR}]
    return {"model": "claude-x", "max_tokens": 900, "messages": [ASK, *messages], "tools": tools} | fields


def message(*blocks, stop="tool_use"):
    return {"type": "message", "content": list(blocks), "stop_reason": stop}


def asking(*items, **fields):
    return {"model": "m", "input": [ASK, *items], "tools": [FLAT]} | fields


def response(*items):
    return {"object": "response", "status": "completed", "output": list(items)}


def response_events(added, done, final):
    return sse(
        [
            {"type": "response.output_item.added", "output_index": 0, "item": added},
            {"type": "response.output_item.done", "output_index": 0, "item": done},
            {"type": "response.completed", "response": {"output": [final]}},
        ],
        done=False,
    )


def gemini(*turns, **fields):
    schema = {"type": "OBJECT", "properties": {"harbour": {"type": "STRING", "nullable": True}}}
    contents = [{"role": "user", "parts": [{"text": "Tides?"}]}]
    contents += [{"role": role, "parts": parts} for role, *parts in turns]
    return {
        "contents": contents,
        "tools": {"function_declarations": [{"name": "tides", "parameters": schema}]},
    } | fields


def candidate(*parts, finish="STOP", **fields):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, "finishReason": finish, **fields}]}


def converse(*messages, **config):
    spec = {"name": "tides", "inputSchema": {"json": HARBOUR}}
    return {
        "messages": [said("user", {"text": "Tides?"}), *messages],
        "toolConfig": {"tools": [{"toolSpec": spec}]} | config,
    }


def converse_events(*fragments, stop="tool_use"):
    deltas = [
        {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"toolUse": {"input": text}}}} for text in fragments
    ]
    return [
        {"messageStart": {"role": "assistant"}},
        {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": TOOL_USE}}},
        *deltas,
        {"contentBlockStop": {"contentBlockIndex": 1}},
        {"messageStop": {"stopReason": stop}},
        {"metadata": {"usage": {"outputTokens": 20}}},
    ]


def converse_turn(arguments):
    result = {"toolResult": {"toolUseId": TOOL_USE["toolUseId"], "content": [{"text": "06:10"}]}}
    return said("assistant", {"toolUse": TOOL_USE | {"input": arguments}}), said("user", result)


def ollama_answer(**fields):
    return {"model": "m", "message": assistant(call(INPUT), **fields), "done": True, "done_reason": "stop"}


def ollama_turn(arguments):
    return assistant({"function": {"name": "tides", "arguments": arguments}}), {"role": "tool", "content": "06:10"}


COHERE_EVENTS = [
    {"type": "message-start", "id": "a", "delta": {"message": {"role": "assistant"}}},
    {"type": "tool-call-start", "index": 0, "delta": {"message": {"tool_calls": call("")}}},
    {"type": "tool-call-delta", "index": 0, "delta": {"message": {"tool_calls": {"function": {"arguments": OBAN}}}}},
    {"type": "tool-call-end", "index": 0},
    {"type": "message-end", "delta": {"finish_reason": "TOOL_CALL"}},
]
PRINTED_GEMINI = """GenerateContentResponse(
  candidates=[
    Candidate(
      content=Content(parts=[Part(function_call=FunctionCall(args={'harbour': 'Oban'}, name='tides'))], role='model'),
      finish_reason=<FinishReason.STOP: 'STOP'>,
    ),
  ],
)"""
WITH_THE_CALL = {
    "gemini": [gemini(), candidate(SIGNED), gemini(("model", SIGNED), ("user", FUNCTION_RESPONSE))],
    "gemini stream": [gemini(), sse([candidate(SIGNED, finish=None), candidate({"text": ""})], done=False)],
    "gemini array": [[candidate(SIGNED, finish=None), candidate({"text": ""})]],
    "gemini printed": [PRINTED_GEMINI],
    "bedrock": [
        converse(toolChoice={"any": {}}),
        {"output": {"message": converse_turn(INPUT)[0]}, "stopReason": "tool_use"},
    ],
    "bedrock stream": [converse(), converse_events(OBAN[:5], OBAN[5:]), converse(*converse_turn(INPUT))],
    "cohere": [request(tool_choice="REQUIRED"), {"message": assistant(call()), "finish_reason": "TOOL_CALL"}],
    "cohere stream": [request(), sse(COHERE_EVENTS)],
    "mistral": [request(model="mistral-large-latest", tools=[{"function": tool()["function"]}]), whole(call())],
    "ollama's own client": [request(), ollama_answer(), request(*ollama_turn(INPUT))],
    "a namespace": [asking(tools=[{"type": "namespace", "name": "sea", "tools": [FLAT]}]), response(ITEM)],
    "added tools": [
        asking({"type": "additional_tools", "role": "developer", "tools": [FLAT]}, tools=[]),
        response(ITEM),
    ],
    "no output index": [response_events(ITEM, ITEM, ITEM).replace('"output_index": 0, ', "")],
    "thinking kept": [claude(), message(THOUGHT, USE), claude(said("assistant", THOUGHT, USE), said("user", RESULT))],
}


@pytest.mark.parametrize("name", WITH_THE_CALL)
def test_a_sound_call_is_read_in_every_protocol(name):
    diagnosis = doctor(*WITH_THE_CALL[name])
    assert [found.message for found in diagnosis.findings] == []
    assert (diagnosis.layer, parse_to_json(diagnosis.parse)["tool_calls"]) == (
        "none",
        [{"name": "tides", "arguments": INPUT}],
    )


CUSTOM_TOOLS = [{"type": "custom", "custom": {"name": "log"}}]
ALLOWED = {"mode": "required", "tools": [NAMED]}
VALID = {
    "custom tool": [
        request(tools=CUSTOM_TOOLS),
        whole(CUSTOM),
        request(assistant(CUSTOM), reply(), tools=CUSTOM_TOOLS),
    ],
    "custom item": [asking(tools=[{"type": "custom", "name": "log"}]), response(CUSTOM_ITEM)],
    "custom item replayed": [asking(CUSTOM_ITEM, OUTPUT | {"type": "custom_tool_call_output"})],
    "hosted tool": [
        asking(tools=[{"type": "web_search"}], tool_choice="required"),
        response({"type": "web_search_call"}),
    ],
    "item reference": [asking({"type": "item_reference", "id": "fc_1"}, OUTPUT)],
    "a reply apart from its call": [asking(ITEM, {"role": "developer", "content": "Be brief."}, OUTPUT)],
    "consecutive assistants": [claude(said("assistant", USE), said("assistant", TEXT), said("user", RESULT, TEXT))],
    "a call of the client's own": [
        stream(*SOUND),
        request(assistant(call(), call(id="b", name="load")), reply(), reply("b")),
    ],
    "pause": [claude(), message(TEXT, {"type": "server_tool_use", "input": {}}, stop="pause_turn")],
    "refusal": [claude(), message(stop="refusal")],
    "strict": [request(tools=[tool(parameters=CLOSED, strict=True)])],
    "allowed tools": [
        request(tool_choice={"type": "allowed_tools", "allowed_tools": ALLOWED}),
        whole(call(), finish="stop"),
    ],
    "adaptive thinking": [claude(said("assistant", USE), said("user", RESULT), thinking={"type": "adaptive"})],
    "empty reasoning": [request(assistant(call(), reasoning_content=""), reply(), model="deepseek-reasoner")],
}


@pytest.mark.parametrize("name", VALID)
def test_valid_traffic_gets_notes_at_most(name):
    assert (alarms(*VALID[name]), doctor(*VALID[name]).layer) == (set(), "none")


OPTIONAL = CLOSED | {"required": []}
THINKING = {"type": "enabled", "budget_tokens": 1024}
REFUSED = {
    "arguments as an object": (request(assistant(call(INPUT)), reply()), "replay", "history-malformed"),
    "a result as an object": (request(assistant(call()), reply(content=INPUT)), "replay", "history-malformed"),
    "answered twice": (request(assistant(call()), reply(), reply()), "replay", "tool-reply-repeated"),
    "flat choice": (request(tool_choice={"type": "function", "name": "tides"}), "request", "tool-choice-unsupported"),
    "nested choice": (asking(tool_choice=NAMED), "request", "tool-choice-unsupported"),
    "a word as choice": (claude(tool_choice="auto"), "request", "tool-choice-unsupported"),
    "strict and open": (request(tools=[tool(strict=True)]), "request", "tool-spec-invalid"),
    "strict and optional": (request(tools=[tool(parameters=OPTIONAL, strict=True)]), "request", "tool-spec-invalid"),
    "flat allowed tools": (
        request(tool_choice={"type": "allowed_tools"} | ALLOWED),
        "request",
        "tool-choice-unsupported",
    ),
    "allowed and not offered": (
        request(tools=[tool("other")], tool_choice={"type": "allowed_tools", "allowed_tools": ALLOWED}),
        "request",
        "tool-spec-invalid",
    ),
    "text before a result": (claude(said("assistant", USE), said("user", TEXT, RESULT)), "replay", "history-malformed"),
    "no thinking": (
        claude(said("assistant", USE), said("user", RESULT), thinking=THINKING),
        "replay",
        "reasoning-dropped",
    ),
    "no input_schema": (claude(tools=[{"name": "tides", "parameters": HARBOUR}]), "request", "tool-spec-invalid"),
    "a string for Ollama": (request(*ollama_turn(OBAN), think=False), "replay", "history-malformed"),
    "an object for Responses": (asking(ITEM | {"arguments": INPUT}, OUTPUT), "replay", "history-malformed"),
}
ANSWERS = {
    "chat": whole(content="At 06:10."),
    "messages": message(TEXT, stop="end_turn"),
    "responses": response({"type": "message", "content": [TEXT]}),
    "ollama": {"message": {"content": "At 06:10."}, "done": True},
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_request_that_its_api_refuses_is_a_fault_unless_the_server_took_it(name):
    body, layer, code = REFUSED[name]
    alone = doctor(body)
    assert (alone.layer, alone.errors[0].code) == (layer, code)
    answered = doctor(body, ANSWERS[alone.captures[0].request.protocol])
    assert code in [found.code for found in answered.findings if found.severity == "note"]
    assert code not in [found.code for found in answered.errors]


OTHER_ID = ITEM | {"call_id": "call_other"}
FAULTY = {
    "id changes when done": ([response_events(ITEM, OTHER_ID, OTHER_ID)], "provider", "id-changed"),
    "id changes at the end": ([response_events(ITEM, ITEM, OTHER_ID)], "provider", "id-changed"),
    "a string after Ollama's answer": (
        [request(), ollama_answer(), request(*ollama_turn(OBAN))],
        "replay",
        "history-malformed",
    ),
    "thinking dropped": (
        [claude(), message(THOUGHT, USE), claude(said("assistant", USE), said("user", RESULT))],
        "replay",
        "reasoning-dropped",
    ),
    "signature dropped": (
        [gemini(), candidate(SIGNED), gemini(("model", FUNCTION_CALL), ("user", FUNCTION_RESPONSE))],
        "replay",
        "reasoning-dropped",
    ),
    "one result for two": (
        [gemini(("model", SIGNED, SIGNED), ("user", FUNCTION_RESPONSE))],
        "replay",
        "tool-reply-missing",
    ),
    "gemini malformed": ([candidate(finish="MALFORMED_FUNCTION_CALL")], "model", "parser-failed"),
    "bedrock malformed": ([converse_events("{", stop="malformed_tool_use")], "model", "parser-failed"),
    "bedrock cut": ([converse_events("{", stop="max_tokens")], "request", "output-truncated"),
    "bedrock throttled": (
        [[*converse_events()[:2], {"throttlingException": {"message": "Wait"}}]],
        "provider",
        "rate-limited",
    ),
    "fragments ignored": (
        [converse(), converse_events(OBAN), converse(*converse_turn({}))],
        "assembly",
        "client-differs",
    ),
    "not allowed": (
        [
            request(tools=[tool(), tool("b")], tool_choice={"type": "allowed_tools", "allowed_tools": ALLOWED}),
            whole(call(name="b")),
        ],
        "provider",
        "tool-choice-ignored",
    ),
    "a reply to no call, though taken": (
        [request(assistant(call()), reply("mine")), ANSWERS["chat"]],
        "replay",
        "tool-reply-unknown-id",
    ),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_exchange_gets_its_layer(name):
    sources, layer, code = FAULTY[name]
    diagnosis = doctor(*sources)
    assert (diagnosis.layer, diagnosis.errors[0].code) == (layer, code)


def test_an_id_renamed_in_the_call_and_its_reply_is_a_note_once_taken():
    turns = [request(), stream(*SOUND), request(assistant(call(id="mine")), reply("mine"))]
    assert [found.severity for found in doctor(*turns).findings] == ["warning"]
    assert [found.severity for found in doctor(*turns, ANSWERS["chat"]).findings] == ["note"]


def test_gemini_names_its_model_in_the_url():
    body = gemini(("model", FUNCTION_CALL), ("user", FUNCTION_RESPONSE))
    paste = f"POST https://a.test/v1beta/models/%s:generateContent\n\n{json.dumps(body)}"
    assert (alarms(paste % "gemini-3-pro"), alarms(paste % "gemini-2.5-pro")) == ({"reasoning-dropped"}, set())


def test_a_role_that_the_client_joined_is_named():
    joined = assistant(call(), role="assistantassistant")
    diagnosis = doctor(request(), stream(*SOUND), request(joined, reply()), ANSWERS["chat"])
    assert (diagnosis.layer, "joined" in diagnosis.findings[0].seen) == ("assembly", True)


SAID = {"type": "message", "content": [TEXT]}
UNSOUND_ENDINGS = {
    "completed and incomplete": (
        sse([{"type": "response.completed", "response": {"status": "incomplete", "output": [SAID]}}], done=False),
        "output-truncated",
    ),
    "cancelled": (response(SAID) | {"status": "cancelled"}, "finish-reason-unknown"),
    "cancelled in a stream": (sse([{"type": "response.cancelled", "response": {}}]), "finish-reason-unknown"),
    "an image filter": (candidate({"text": "So"}, finish="IMAGE_SAFETY"), "finish-reason-unknown"),
    "a text filter": (candidate(finish="SAFETY"), "output-truncated"),
    "a new reason": (candidate(SIGNED, finish="SOME_NEW_REASON"), "finish-reason-unknown"),
    "a full context": (message(TEXT, stop="model_context_window_exceeded"), "output-truncated"),
}


@pytest.mark.parametrize("name", UNSOUND_ENDINGS)
def test_an_answer_that_did_not_run_to_its_end_is_not_sound(name):
    answer, code = UNSOUND_ENDINGS[name]
    diagnosis = doctor(answer)
    assert (diagnosis.layer, [found.code for found in diagnosis.findings]) == ("unknown", [code])


def test_a_call_in_a_stream_that_closes_as_completed_but_incomplete_is_cut():
    events = response_events(ITEM, ITEM, ITEM).replace('{"output"', '{"status": "incomplete", "output"')
    assert [found.code for found in doctor(events).errors] == ["output-truncated"]


EMPTY_FIELDS = {"function_call": {"name": "", "arguments": ""}, "audio": {"id": "", "expires_at": 0}, "refusal": ""}


@pytest.mark.parametrize("finish", ["tool_calls", "function_call", ""])
def test_empty_fields_beside_sound_calls_are_no_fault(finish):
    answer = whole(call(), **EMPTY_FIELDS)
    answer["choices"][0]["finish_reason"] = finish
    streamed = stream(*(delta | EMPTY_FIELDS for delta in SOUND), finish=finish or "tool_calls")
    assert [doctor(request(), each).layer for each in (answer, streamed)] == ["none", "none"]


def test_empty_fields_do_not_stand_for_a_call():
    assert alarms(request(), whole(finish="tool_calls", **EMPTY_FIELDS)) == {"finish-reason-wrong", "answer-empty"}
