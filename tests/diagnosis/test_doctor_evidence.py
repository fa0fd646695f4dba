"""The doctor on what people paste: errors inside other things, lost output, and who is to blame."""

import base64
import json

import pytest
from captures import HARBOUR, OBAN, OPEN, SOUND, call, chunk, command, counted, part, request, sse, stream, tool, whole
from helpers import saying

import workbench as wb
from workbench.diagnosis.doctor import doctor
from workbench.diagnosis.layers import row_for
from workbench.diagnosis.reading.wordings import wordings
from workbench.errors import InputError

GLM, QWEN, OSS = "zai-org/GLM-4.7", "Qwen/Qwen3-4B-Instruct-2507", "openai/gpt-oss-20b"
WORDS = "messages.2: `tool_use` ids were found without `tool_result` blocks immediately after: toolu_1."
INNER = json.dumps({"type": "error", "error": {"type": "invalid_request_error", "message": WORDS}})
OUTER = {"error": {"message": "Provider returned error", "code": 400, "metadata": {"raw": INNER}}}
LEAK = "<tool_call>tides<arg_key>harbour</arg_key><arg_value>Oban</arg_value></tool_call>"
BARE = f'{{"name": "tides", "arguments": {OBAN}}}'


def har(*exchanges):
    entries = [
        {"request": {"url": "https://a.test/app.js"}, "response": {"status": 404, "content": {"text": "Error: no"}}}
    ]
    for body, status, text in exchanges:
        content = {"text": base64.b64encode(text.encode()).decode(), "encoding": "base64"}
        asked = {"url": "https://a.test/v1/chat/completions", "postData": {"text": json.dumps(body)}}
        entries.append({"request": asked, "response": {"status": status, "content": content}})
    return json.dumps({"log": {"entries": entries}}, indent=2)


WRAPPINGS = {
    "an aggregator's body": OUTER,
    "half escaped": json.dumps(OUTER).replace('\\"', '"', 5),
    "escaped thrice": json.dumps({"message": json.dumps({"detail": json.dumps(OUTER)})}),
    "cut short": json.dumps(OUTER)[:-9] + "...",
    "wrapped in a box": f"│ API Error: 400 {INNER[:110]}   │\n│   {INNER[110:]} │",
    "node": f"Error: Bad\n    at run (/a.js:1:2) {{\n  data: [Object],\n"
    f"  raw: '{INNER[:105]}' +\n    '{INNER[105:]}'\n}}",
    "traceback": 'Traceback (most recent call last):\n  File "a.py", line 9\n    raise E("does not support tools")\n'
    f"    ...<3 lines>...\nopenai.BadRequestError: Error code: 400 - {OUTER!r}",
    "a session log": {
        "isApiErrorMessage": True,
        "message": {"role": "assistant", "content": [{"text": f"Error: {INNER}"}]},
    },
    "a structured log": f'time=12:00 level=ERROR msg="request failed" body={json.dumps(INNER)}',
    "a stream": stream({"content": "So"}, finish=None, done=False) + sse([OUTER], done=False),
    "a HAR": har((request(), 400, json.dumps(OUTER))),
    "a long log": "INFO all is well\n" * 30_000 + f"ERROR {INNER}\n" + "INFO all is well\n" * 30_000,
}


@pytest.mark.parametrize("name", WRAPPINGS)
def test_an_error_is_read_inside_other_things(name):
    diagnosis = doctor(WRAPPINGS[name])
    assert [(found.code, found.layer) for found in diagnosis.findings] == [("tool-reply-missing", "replay")]
    assert "ids were found without" in diagnosis.findings[0].seen.replace("wit hout", "without")


@pytest.mark.parametrize(
    "sources",
    [
        ["planner: step 2 failed with the gizmo out of true"],
        ["Traceback (most recent call last):\nKeyError: 'the gizmo'"],
        [{"error": {"message": "the gizmo is out of true"}}],
        [request(), 'HTTP/1.1 400 Bad\n\n{"detail": "the gizmo is out of true"}'],
        [request(), stream(*SOUND), "TypeError: the gizmo is not a function"],
        ['INFO HTTP Request: POST https://a.test/v1/chat/completions "HTTP/1.1 200 OK"\nValueError: no gizmo'],
    ],
    ids=range(6),
)
def test_an_error_that_is_not_understood_is_a_fault_of_no_known_layer(sources):
    diagnosis = doctor(*sources)
    assert (diagnosis.layer, "gizmo" in diagnosis.errors[0].seen, "would settle it" in diagnosis.verdict) == (
        "unknown",
        True,
        True,
    )


def test_every_wording_compiles_and_a_refusal_row_needs_its_status():
    assert len(wordings()) > 40
    words = "Expecting ',' delimiter: line 1 column 9 (char 8)"
    assert doctor(f"Error code: 400 - {words}").layer == "replay"
    assert doctor(request(), {"error": {"message": words, "code": 400}}).layer == "unknown"  # its history is sound
    assert doctor(f"JSONDecodeError in the tool's arguments: {words}").layer == "unknown"


def test_the_servers_reason_leads():
    diagnosis = doctor(request(tools=[tool(), tool()]), OUTER)
    assert (diagnosis.layer, [found.layer for found in diagnosis.errors]) == ("replay", ["replay", "request"])


def test_a_har_gives_its_exchanges():
    diagnosis = doctor(har((request(), 200, stream(*SOUND)), (request(), 200, stream(*SOUND[:2]))))
    assert [(rate.provider, rate.failed, rate.total) for rate in diagnosis.rates] == [("a.test", 1, 2)]


def test_a_session_log_joins_the_records_of_one_message():
    def record(block):
        return {"type": "assistant", "message": {"id": "m1", "content": [block], "stop_reason": "tool_use"}}

    use = {"type": "tool_use", "id": "toolu_1", "name": "tides", "input": {}}
    result = {"type": "user", "message": {"role": "user", "content": "Error: no such harbour"}}
    diagnosis = doctor("\n".join(map(json.dumps, [record({"type": "text", "text": "So."}), record(use), result])))
    assert (diagnosis.findings, diagnosis.parse.content, len(diagnosis.parse.tool_calls)) == ((), "So.", 1)


@pytest.mark.parametrize(
    "paste",
    [
        'It gives:\n"message": {\n  "role": "assistant",\n  "content": %s\n},',
        "model='m' done=True message=Message(role='assistant', content=%s, tool_calls=None)",
        "Assistant: %s",
        '`{\n  "choices" : [ {"message" : {"content" : %s}} ]\n}`',
    ],
)
def test_a_leak_shows_in_printed_text(paste):
    diagnosis = doctor(paste % json.dumps(LEAK))
    assert (diagnosis.layer, diagnosis.errors[0].code) == ("provider", "marker-leaked")


def test_a_hidden_cut_leads_with_the_limit():
    cut = counted(whole(call(OBAN[:-4])), 48)
    diagnosis = doctor(request(max_tokens=48), cut)
    assert (diagnosis.layer, [found.code for found in diagnosis.errors]) == (
        "request",
        ["output-truncated", "finish-reason-wrong"],
    )
    assert doctor(request(max_tokens=48), counted(whole(finish="tool_calls"), 48)).layer == "request"
    assert [found.code for found in doctor(request(max_tokens=49), cut).errors] == ["arguments-invalid-json"]


@pytest.mark.parametrize(
    ("content", "tokens", "layer"),
    [
        ("", 57, "provider"),
        ("Now I will look it up.", 118, "unknown"),
        ("Now I will look it up.", 8, "none"),
        ("At six.", 70, "none"),
    ],
)
def test_tokens_are_accounted_for(content, tokens, layer):
    assert doctor(request(), counted(whole(content=content), tokens)).layer == layer


STRIPPED = f"analysisLook it up.assistantcommentary to=functions.tides json{OBAN}"
XML = "<tool_call>\n<function=tides>\n<parameter=harbour>\nOban\n</parameter>\n</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("model", "content", "layer"),
    [
        (GLM, LEAK, "provider"),
        (QWEN, f"<tool_call>\n{BARE}\n</tool_call>", "provider"),
        (OSS, STRIPPED, "provider"),
        (QWEN, f"<tools>\n{BARE}\n</tools>", "model"),
        (QWEN, BARE, "model"),
        (QWEN, f"<tool_call>\n{BARE[:-1]}\n</tool_call>", "model"),
        (GLM, XML, "model"),
        (OSS, XML, "model"),
        ("mistralai/Mistral-7B-Instruct-v0.3", f"[{BARE}]", "unknown"),  # its marker is a special token
        ("some-model", BARE, "unknown"),
        ("some-model", BARE[:-1], "model"),
        ("some-model", f"<tool_call>\n{BARE[:-1]}\n</tool_call>", "model"),
        ("some-model", "Oban</arg_value></tool_call>", "unknown"),
        (GLM, "Oban</arg_value></tool_call>", "unknown"),
    ],
    ids=range(14),
)
def test_the_model_and_the_parser_are_blamed_only_on_evidence(model, content, layer):
    diagnosis = doctor(request(model=model), whole(content=content))
    assert (diagnosis.layer, diagnosis.errors[0].layer) == (layer, layer)
    if model != "some-model":
        verdict = wb.replay_capture(diagnosis, saying("x")).verdict
        assert ("points at the provider's parser" in verdict) == (layer == "provider")


def test_a_leak_is_the_requests_fault_if_it_offers_no_tools():
    assert doctor(request(model=GLM, tools=[]), whole(content=LEAK)).layer == "request"


def test_the_model_can_be_named():
    assert [doctor(request(), whole(content=BARE), model=model).layer for model in (None, QWEN)] == ["unknown", "model"]


@pytest.mark.parametrize(
    ("made", "layer"),
    [
        (call(name="weather"), "model"),
        (call(name="functions.tides"), "provider"),
        (call('{"harbour": "Oban", "side": "up"}'), "model"),
        (call('{"harbour": 7}'), "provider"),
        (call('{"port": "Oban"}'), "unknown"),
    ],
)
def test_a_call_that_does_not_fit_its_tool(made, layer):
    schema = HARBOUR | {"properties": HARBOUR["properties"] | {"side": {"enum": ["north", "south"]}}}
    assert doctor(request(tools=[tool(parameters=schema)]), whole(made)).layer == layer


@pytest.mark.parametrize(("written", "layer"), [(LEAK, "provider"), (LEAK.replace("</arg_key>", ""), "model")])
def test_exact_logprobs_settle_it(written, layer):
    logprobs = {"content": [{"token": written}]}
    events = [chunk(OPEN, logprobs=logprobs), chunk(part(OBAN[:-1])), counted(chunk(finish="tool_calls"), 1)]
    diagnosis = doctor(request(model=GLM, chat_template_kwargs={"enable_thinking": False}), sse(events))
    assert diagnosis.layer == layer
    assert ("well formed" in wb.replay_capture(diagnosis, saying("x")).verdict) == (layer == "provider")


def test_a_call_beside_leaked_markup_gets_an_answer():
    diagnosis = doctor(request(model=GLM), whole(call(), content="</tool_call>"))
    assert "left this markup beside it" in wb.replay_capture(diagnosis, saying("x")).verdict


def test_the_verdict_says_what_was_read_and_skipped(tmp_path, capsys):
    (tmp_path / "more").mkdir()
    (tmp_path / "notes.txt").write_text("To do: buy rope.")
    (tmp_path / "stream.sse").write_text(stream(*SOUND))
    status, out, _ = command(capsys, "doctor", tmp_path, "--json")
    done = json.loads(out)
    assert (status, done["layer"], done["read"], len(done["skipped"])) == (0, "unknown", "1 response", 2)
    assert ("No fault" in done["verdict"], "the subfolder" in done["verdict"], "notes.txt" in done["verdict"]) == (
        False,
        True,
        True,
    )
    with pytest.raises(InputError, match="holds no request"):
        doctor(tmp_path / "notes.txt")


def test_a_second_choice_is_checked():
    second = whole(call("{"))["choices"][0] | {"index": 1}
    diagnosis = doctor(whole(call()) | {"choices": [*whole(call())["choices"], second]})
    assert (diagnosis.errors[0].seen[:12], diagnosis.read) == ("In choice 2:", "1 response, 1 further choice")


def test_a_second_leaked_response_is_named():
    diagnosis = doctor(request(model=GLM), whole(content=LEAK), whole(content=LEAK))
    assert "2 responses hold raw output" in diagnosis.verdict
    assert "Not replayed: the raw output at paste 3:1" in wb.replay_capture(diagnosis, saying("x")).verdict


def test_frames_that_are_not_understood_blame_no_one():
    middle = sse([chunk({"role": None, "content": "high"})], done=False)
    for paste in (middle, sse([{"kind": "tool-input", "text": "{"}]), sse([chunk(part('ban"}'))], done=False)):
        diagnosis = doctor(paste)
        assert (diagnosis.layer, diagnosis.errors) == ("unknown", [])


def test_a_template_in_a_servers_log_is_neither_a_leak_nor_an_error():
    log = '{%- if x %}{{ raise_exception("roles must alternate") }}{{ "<tool_call>" }}{%- endif %}\nError: no gizmo'
    assert [found.code for found in doctor(log).findings] == ["error-unexplained"]


def test_a_record_with_no_message_in_it_is_not_called_sound():
    with pytest.raises(InputError, match="holds no request"):
        doctor({"message": {"role": "assistant", "tokens": 243}, "parts": []})


@pytest.mark.parametrize(
    ("words", "layer"),
    [("This schema has a `not`", "request"), ("messages[3] is empty", "replay"), ("Unknown parameter: x", "request")],
)
def test_a_refusal_in_new_words_gets_the_layer_of_the_part_that_it_names(words, layer):
    assert doctor(f"status 502 from the gateway: upstream 400: {json.dumps({'message': words})}").layer == layer


def test_a_call_that_comes_as_content_too():
    for content in (BARE, OBAN):
        assert doctor(request(), whole(call(), content=content)).layer == "provider"


def test_a_500_about_a_call_blames_no_one():
    layers = [doctor({"error": {"message": words, "code": 500}}).layer for words in ("Odd tool call", "Out of memory")]
    assert layers == ["unknown", "provider"]


def test_a_refusal_is_known_without_its_status():
    assert doctor("Unknown name \"id\" at 'contents[2].parts[0].function_response'").layer == "replay"


def test_json_that_was_edited_by_hand_is_not_repaired():
    text = json.dumps(whole(content=LEAK), indent=1)
    with pytest.raises(InputError, match="cannot read the value"):
        doctor(text[: text.index("Oban")])
    diagnosis = doctor(text.replace('"created": 1,', "..."))
    assert (diagnosis.layer, diagnosis.errors) == ("unknown", [])


def test_a_clients_own_complaint_asks_for_the_response():
    diagnosis = doctor("Model: m\nMODEL_NO_TOOLS_USED")
    assert (diagnosis.layer, "No call reached the client" in diagnosis.errors[0].advice) == ("unknown", True)


def test_a_marker_of_one_family_names_it_and_is_replayed_in_its_format():
    gemma = '<|tool_call>call:tides{harbour:<|"|>Oban<|"|>}<tool_call|>'
    diagnosis = doctor(request(), whole(content=gemma))
    assert "of the family Gemma 4" in diagnosis.errors[0].seen
    assert "replayed as google/gemma-4" in wb.replay_capture(diagnosis, saying("x")).verdict
    shared = doctor(request(), whole(content=f"<tool_call>\n{BARE}\n</tool_call>"))
    assert ("family" in shared.errors[0].seen, shared.raw_outputs[0].format_of) == (False, None)


@pytest.mark.parametrize("model", [GLM, "Qwen/Qwen3-8B"])
@pytest.mark.parametrize("content", ["<think>Easy.</think>At six.", "Easy.\n</think>\n\nAt six."])
def test_leaked_reasoning_points_at_the_parser_in_a_replay_too(model, content):
    diagnosis = doctor(request(model=model), whole(content=content))
    assert diagnosis.layer == "provider"
    assert "points at the provider's parser" in wb.replay_capture(diagnosis, saying("x")).verdict


def test_a_replay_agrees_that_a_request_with_no_tools_is_at_fault():
    verdict = wb.replay_capture(doctor(request(model=GLM, tools=[]), whole(content=LEAK)), saying("x")).verdict
    assert ("the fault is the request's" in verdict, "provider" in verdict) == (True, False)


def test_each_evidence_of_a_wording_bears_on_its_code():
    for wording in wordings():
        assert not wording.evidence or wording.code in row_for(wording.code, wording.evidence).codes
