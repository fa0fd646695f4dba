"""The doctor on a bug report as it is written: prose around the traffic, and errors of many programs."""

import json

import pytest
from captures import SOUND as FRAGMENTS
from captures import assistant, call, reply, request, stream, whole

from workbench.diagnosis.doctor import doctor
from workbench.errors import InputError

SOUND = json.dumps(whole(call()))


def lead(*sources):
    diagnosis = doctor(*sources)
    return diagnosis.layer, diagnosis.findings[0].code


@pytest.mark.parametrize("traffic", [SOUND, json.dumps(request())], ids=["response", "request"])
@pytest.mark.parametrize("account", ["It never runs.", "It crashes here", "工具没有运行", "I expected two calls"])
def test_words_around_sound_traffic_are_reported_as_unread(traffic, account):
    for paste in (f"{account}\n{traffic}", f"{traffic}\n\n{account}"):
        diagnosis = doctor(paste)
        assert (diagnosis.layer, diagnosis.findings, len(diagnosis.skipped)) == ("unknown", (), 1)
        assert "no request, response or known error" in diagnosis.verdict


@pytest.mark.parametrize("label", ["The response:", "* ALPN: not agreed", "cache-control: no-cache", "10:00 INFO sent"])
def test_a_label_or_a_routine_line_is_passed_over(label):
    assert doctor(f"{label}\n{SOUND}").layer == "none"


def test_words_alone_are_not_guessed_at():
    with pytest.raises(InputError, match="holds no request, response or known error"):
        doctor("It worked yesterday, but now the tool is never called")


@pytest.mark.parametrize(
    "paste",
    [
        "When I switch tools on, I get this:\nError: 400 Bad Request",
        "Strict mode, with zod schemas.\nAPIError: 400 status code (no body)",
        'ERROR status=400 body={"error":"bad request"} sent={"model":"m","temperature":0,"tool_choice":"auto"}',
        f"I think the model does not support tools.\n{SOUND}",
        "Error executing tool tides: HTTP 404 Not Found",
        "McpError: MCP error -32001: Request timed out",
        "httpx.ConnectError: [Errno 111] Connection refused",
    ],
    ids=range(7),
)
def test_words_that_no_server_said_of_the_request_name_no_layer(paste):
    assert doctor(paste).layer == "unknown"


@pytest.mark.parametrize(
    ("words", "layer", "code"),
    [
        ("WARNING Unexpected tool_call_id format: tides", "provider", "parser-failed"),
        ("Error: 500 Jinja Exception: System message must be at the beginning.", "replay", "history-malformed"),
        ("ValueError: When using `tool_choice`, `tools` must be set.", "request", "tool-choice-unsupported"),
        ("Error: tidez is not a valid tool, try one of [tides].", "unknown", "tool-unknown"),
        ("Could not parse response content as the length limit was reached", "request", "output-truncated"),
        ('[GIN] 2026/01/02 - 10:00:01 | 500 | 3.2s | 127.0.0.1 | POST "/api/chat"', "provider", "server-error"),
    ],
)
def test_the_words_of_engines_and_clients(words, layer, code):
    assert lead(words) == (layer, code)


def test_a_complaint_about_a_history_that_pairs_up_does_not_blame_the_client():
    refusal = 'HTTP/1.1 400 Bad\n\n{"error": {"message": "Unexpected tool call id call_a1b2c3 in tool results"}}'
    assert lead(request(assistant(call()), reply()), refusal) == ("unknown", "tool-reply-unknown-id")
    assert lead(request(assistant(call()), reply(id="call_other")), refusal) == ("replay", "tool-reply-unknown-id")
    assert "rule out a proxy" in doctor(refusal).verdict


@pytest.mark.parametrize(
    ("words", "layer", "advice"),
    [
        ("ValidationError: 1 validation error for Tide\nharbour\n  Field required [type=missing]", "unknown", "repair"),
        ("ValidationError: 1 validation error for ChatCompletion\nchoices\n  Field required", "provider", "Retry"),
        ("Error: Model tried to call unavailable tool 'tides'. No tools are available.", "request", "Declare"),
        ('{"name": "tides", "arguments": {"harbour": "Oban"}}', "unknown", "--model"),
    ],
    ids=range(4),
)
def test_a_clients_words_get_a_next_step(words, layer, advice):
    diagnosis = doctor(words)
    assert diagnosis.layer == layer
    assert advice in diagnosis.findings[0].advice


@pytest.mark.parametrize("padding", range(150, 420, 23))
def test_a_key_at_the_cut_of_a_quoted_error_is_masked(padding):
    diagnosis = doctor(f"Error: it hangs {'x' * padding} api_key=Zq8Wv3Rt6Yp1Lk4Jh7Gf0Ds9 {'y' * 300}\n{SOUND}")
    assert diagnosis.layer == "unknown"
    assert "Zq8Wv3Rt" not in json.dumps(diagnosis.to_json())


@pytest.mark.parametrize(
    "content",
    [
        'tides{"harbour": "Oban"}',
        'function tides\n```json\n{"harbour": "Oban"}\n```',
        'Thought: look it up\nAction: tides\nAction Input: {"harbour": "Oban"}',
        '{"tides": {"harbour": "Oban"}}',
        '{"harbour": "Oban"}',
    ],
    ids=range(5),
)
def test_a_call_without_its_markup_is_seen_and_blames_no_one(content):
    assert lead(request(), whole(content=content)) == ("unknown", "call-in-content")


def test_an_answer_that_only_resembles_a_call_is_sound():
    assert doctor(request(), whole(content="tides\nturn at six")).layer == "none"
    asked = request(response_format={"type": "json_object"})
    assert doctor(asked, whole(content='{"harbour": "Oban"}')).layer == "none"


@pytest.mark.parametrize(
    "answer",
    [
        "Killed",
        "Das Werkzeug wird nie aufgerufen",
        '{"message": "Please wait."}',
        'HTTP/1.1 200 OK\n\n{"code": 1214, "success": false}',
        '{"object": "chat.completion", "choices": []}',
        '{"usageMetadata": {"promptTokenCount": 5}, "modelVersion": "gemini-2.5-pro"}',
        '{"choices": [{"message": {"function_call": {"name": "tides"}}, "finish_reason": "function_call"}]}',
    ],
    ids=range(7),
)
def test_what_stands_in_place_of_an_answer_is_not_called_sound(answer):
    assert doctor(f"{json.dumps(request())}\n{answer}").layer == "unknown"


@pytest.mark.parametrize(
    ("result", "layer"), [("<tool_use_error>InputValidationError: no harbour", "unknown"), ("Error: exit 1", "none")]
)
def test_a_session_log_shows_a_call_that_the_client_turned_down(result, layer):
    record = {"message": {"role": "user", "content": [{"type": "tool_result", "content": result}]}}
    assert doctor(f"{SOUND}\n{json.dumps(record)}").layer == layer


@pytest.mark.parametrize("opening", ["data:\xa0", "\x1b[32mdata: \x1b[0m"], ids=["web page", "terminal"])
def test_what_copying_does_to_a_stream_is_not_the_providers_fault(opening):
    assert doctor(stream(*FRAGMENTS).replace("data: ", opening)).layer == "none"


def test_a_404_with_no_reason_names_no_layer():
    assert lead("Request failed with status: 404 Not Found") == ("unknown", "request-rejected")
    assert lead("Error: 404 model 'tide-7b' not found") == ("request", "request-rejected")


def test_tools_that_did_not_load_need_no_capture():
    diagnosis = doctor('level=WARN msg="no tools from this server" name=ferries error="toolset not started"')
    assert (diagnosis.errors[0].code, "failed to load" in diagnosis.verdict) == ("tools-not-loaded", True)
    assert "curl" not in json.dumps(diagnosis.to_json())


def test_a_step_that_the_ai_sdk_printed_is_a_response():
    step = "{\n  text: '',\n  error: undefined,\n  toolCalls: [%s],\n  finishReason: 'tool-calls',\n  usage: %s\n}"
    lost = doctor(step % ("", "{ outputTokens: 31 }"))
    assert {found.code for found in lost.errors} == {"finish-reason-wrong", "output-swallowed"}
    assert "31 tokens" in lost.errors[0].seen
    sound = doctor(step % ("{ toolCallId: 'c1', toolName: 'tides', input: { harbour: 'Oban' } }", "{}"))
    assert (sound.layer, sound.parse.tool_calls[0].arguments) == ("none", '{"harbour": "Oban"}')


def test_a_history_with_calls_and_no_tools_is_the_requests_fault():
    diagnosis = doctor("UnsupportedParamsError: Bedrock doesn't support tool calling without `tools=` param specified")
    assert (diagnosis.layer, "Send the tools" in diagnosis.errors[0].advice) == ("request", True)


def test_a_message_is_decoded_once_and_keeps_its_backslashes():
    joined = json.dumps({"file": r"D:\notes\today.txt"}) + json.dumps({"file": r"D:\run"})
    (found,) = doctor(f"step 3: {json.dumps({'error': {'message': f'Bad tool arguments: {joined}'}})}").findings
    assert (found.code, joined in found.seen, "two JSON objects" in found.advice) == ("arguments-merged", True, True)


@pytest.mark.parametrize(("code", "status"), [("invalid_api_key", 401), ("model_not_found", 404)])
def test_a_status_is_reported_only_as_it_was_stated(code, status):
    body = {"error": {"message": "No.", "type": "invalid_request_error", "code": code}}
    alone, printed = doctor(body), doctor(f"Error code: {status} - {body}")
    assert (alone.layer, alone.errors[0].seen) == ("request", "The server answered “No.”")
    assert f"{status}" in printed.errors[0].seen


def test_the_message_of_a_printed_error_is_quoted_and_not_its_fields():
    error = {"message": "The call wasn't usable.", "code": "tool_use_failed", "failed_generation": "<f>{'a': 1}"}
    diagnosis = doctor(f"groq.BadRequestError: Error code: 400 - { {'error': error} }")
    assert diagnosis.errors[0].seen.endswith("“The call wasn't usable.”")
    assert (diagnosis.layer, diagnosis.raw_outputs[0].text) == ("model", "<f>{'a': 1}")


def test_an_error_in_a_file_of_its_own_is_placed_there(tmp_path):
    (tmp_path / "answer.json").write_text(SOUND)
    (tmp_path / "client.log").write_text("\nTypeError: no gizmo")
    assert doctor(tmp_path).errors[0].where.endswith("client.log:2")


@pytest.mark.parametrize("words", ["curl: (18) transfer closed", "APIConnectionError: Connection error.", "Error: odd"])
def test_a_clients_error_after_half_a_stream_is_a_cut_stream(words):
    assert lead(stream(*FRAGMENTS[:2], finish=None, done=False) + words) == ("provider", "stream-cut")


def test_the_tools_that_a_failed_response_repeats_are_not_its_error():
    tools = [{"name": "check", "description": "Says whether a model does not support tools"}]
    failed = {"object": "response", "status": "failed", "error": {"message": "Oops"}, "tools": tools, "output": []}
    assert lead(failed) == ("provider", "server-error")
