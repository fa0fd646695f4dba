"""The doctor on a bug report as it is written: prose around the traffic, and errors of many programs."""

import json

import pytest
from captures import assistant, call, reply, request, whole

from workbench.diagnosis.doctor import doctor

SOUND = json.dumps(whole(call()))


def lead(*sources):
    diagnosis = doctor(*sources)
    return diagnosis.layer, diagnosis.findings[0].code


@pytest.mark.parametrize("traffic", [SOUND, json.dumps(request())], ids=["response", "request"])
@pytest.mark.parametrize("account", ["It never runs.", "It crashes here", "工具没有运行", "I expected two calls"])
def test_an_account_of_a_failure_is_never_answered_with_no_fault(traffic, account):
    for paste in (f"{account}\n{traffic}", f"{traffic}\n\n{account}"):
        assert lead(paste) == ("unknown", "failure-reported")


@pytest.mark.parametrize("label", ["Here is the response:", "* ALPN: server did not agree", "cache-control: no-cache"])
def test_a_label_is_no_account_of_a_failure(label):
    assert doctor(f"{label}\n{SOUND}").layer == "none"


def test_a_history_that_ends_in_a_tools_error_is_not_called_sound():
    assert lead(request(assistant(call()), reply(content="Error: no such harbour"))) == ("unknown", "failure-reported")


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
        "The tool call ended before its result came",
    ],
    ids=range(8),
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
