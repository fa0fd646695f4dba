import json
import subprocess
import sys

import openai
import pytest
from captures import OBAN, OPEN, SOUND, alarms, assistant, call, part, reply, request, stream, tool, whole
from proxy import FAULTS, ollama, serving  # noqa: F401

from workbench.errors import InputError
from workbench.loop import Endpoint, LoopStopped, run_loop

TIDES = request(tools=[tool("tide_table")], stream=True)
# The calls come whole in spite of these.
TOLERATED = {"arguments-not-string", "index-missing", "index-reused", "index-changed", "name-repeated", "id-changed"}
DONE = whole(content="At 06:10.")


@pytest.fixture
def ran():
    return []


@pytest.fixture
def functions(ran):
    def tides(harbour, as_admin=False):
        ran.append(harbour)
        return "06:10"

    return {"tides": tides, "tide_table": tides}


def scripted(*responses):
    def send(body):
        send.bodies.append(body)
        return responses[min(len(send.bodies), len(responses)) - 1]

    send.bodies = []
    return send


def sdk(url):
    client = openai.OpenAI(base_url=url, api_key="none", http_client=openai.DefaultHttpxClient(trust_env=False))
    return lambda body: client.chat.completions.create(**body)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("sender", [Endpoint, sdk])
def test_a_conversation_with_a_real_server(ollama, functions, ran, sender, streamed):  # noqa: F811
    sent = []

    def respond(handler, body):
        sent.append(ollama(body, "answer" if body["messages"][-1]["role"] == "tool" else "parallel"))
        handler.answer(sent[-1], Content_Type="text/event-stream" if streamed else "application/json")

    with serving(respond) as server:
        answer = run_loop(sender(server.url), TIDES | {"stream": streamed}, functions)
    assert (answer.content, ran, len(TIDES["messages"])) == ("At 06:10.", ["Oban", "Uig"], 1)
    assert [message["role"] for message in answer.messages] == ["user", "assistant", "tool", "tool", "assistant"]
    assert answer.messages[1]["reasoning"] == "Hm."
    assert alarms(server.requests[0], sent[0], server.requests[1], sent[1]) == set()


@pytest.mark.parametrize("fault", FAULTS)
def test_no_tool_runs_on_a_bad_turn(ollama, functions, ran, fault):  # noqa: F811
    text = ollama(TIDES, "parallel")

    def respond(handler, body):
        handler.answer(ollama(TIDES, "answer")) if ran else FAULTS[fault](handler, text)

    with serving(respond) as server:
        send = Endpoint(server.url, timeout=1 if "stall" in fault else 30)
        if fault in TOLERATED:
            assert (run_loop(send, TIDES, functions).content, ran) == ("At 06:10.", ["Oban", "Uig"])
            return
        with pytest.raises(LoopStopped, match=fault.split()[0]):
            run_loop(send, TIDES, functions)
    is_transport = fault.split()[0] in ("frame-corrupt", "stream-cut", "rate-limited", "server-error")
    assert (ran, len(server.requests)) == ([], 1 if is_transport else 2)
    assert alarms(server.requests[-1]) == set()  # the repair turn is a history that servers take


@pytest.mark.parametrize(
    "bad",
    [
        whole(call(OBAN[:-1])),
        whole(call('{"harbour": "Oban", "as_admin": true}')),
        whole(call('{"harbour": "Oban", "harbour": "Uig"}')),
        whole(call('{"harbour": "Ob...')),
        whole(call(), finish="length"),
        whole(call(), finish="content_filter"),
        whole(content="<tool_call>tides"),
    ],
)
def test_one_repair_turn(functions, ran, bad):
    send = scripted(bad, whole(call('{"harbour": "Mallaig"}', "call_mended")), DONE)
    assert (run_loop(send, request(), functions).content, ran) == ("At 06:10.", ["Mallaig"])
    assert "No tool was run" in send.bodies[1]["messages"][-1]["content"]
    with pytest.raises(LoopStopped, match="repair turn failed"):
        run_loop(send := scripted(bad), request(), functions)
    assert (ran, len(send.bodies)) == (["Mallaig"], 2)


def test_the_replay_is_exact(functions):
    signed = call('{ "harbour":"\\u004fban" }') | {"extra_content": {"signature": "x"}}
    said = {"content": " Hm. sk-0123456789abcdefgh", "reasoning_content": "So.\n", "reasoning_details": [{"data": "y"}]}
    send = scripted(whole(signed, **said), DONE)
    run_loop(send, request(tool_choice="required"), functions)
    assert send.bodies[1] == request(assistant(signed, **said), reply(), tool_choice="auto")


def test_the_budget_ends_an_endless_conversation(functions, ran):
    with pytest.raises(LoopStopped, match="no answer after 3 requests") as stop:
        run_loop(send := scripted(stream(*SOUND, finish="stop")), request(), functions, max_turns=3)
    assert (len(send.bodies), len(ran), len(stop.value.messages)) == (3, 2, 5)


def test_it_fails_closed_when_the_sender_or_the_stream_breaks(functions, ran):
    def broken(body):
        yield from stream(*SOUND, finish=None, done=False).split("\n")
        raise OSError("reset")

    twice = stream(*SOUND) * 2
    for send in (broken, lambda body: 1 / 0, scripted(None), scripted(twice), scripted(stream(OPEN, part("[" * 999)))):
        with pytest.raises(LoopStopped):
            run_loop(send, request(), functions)
    assert ran == []


def test_a_tool_that_raises_keeps_the_results_before_it():
    send = scripted(whole(call(), call('{"harbour": "Uig"}', "b")))
    with pytest.raises(LoopStopped, match="tides raised KeyError") as stop:
        run_loop(send, request(), {"tides": lambda harbour: {"Oban": {"at": 6}}[harbour]})
    assert stop.value.messages[-1] == reply(content='{"at": 6}')


def test_a_tool_without_a_function_is_refused_before_any_request():
    with pytest.raises(InputError, match="'tides' has no function"):
        run_loop(send := scripted(DONE), request(), {})
    assert send.bodies == []


def test_importing_it_loads_nothing_heavy():
    code = "import sys, workbench.loop; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "workbench.loop" in loaded
    assert not loaded & {"pandas", "numpy", "IPython", "ipykernel", "altair", "workbench.engines", "workbench.views"}


def test_a_key_in_the_arguments_reaches_the_tool_and_no_message(functions, ran, monkeypatch):
    monkeypatch.setenv("KEY", "lm-studio")
    path = "/home/u/.cache/lm-studio/x"
    answers = [whole(call(json.dumps({"harbour": path}))), {"error": "no key lm-studio"}]
    with (
        serving(lambda handler, body: handler.answer(json.dumps(answers.pop(0)))) as server,
        pytest.raises(LoopStopped, match=r"no key \*{9}"),
    ):
        run_loop(Endpoint(server.url, "KEY"), request(), functions)
    assert ran == [path]


@pytest.mark.parametrize("parallel", [True, False])
def test_a_call_repeated_under_a_new_id_runs_once(functions, ran, parallel):
    send = scripted(whole(call(), call('{"harbour":"Oban"}', "call_again")), DONE)
    run_loop(send, request(parallel_tool_calls=parallel), functions)
    first, again = send.bodies[1]["messages"][2:]
    assert (ran, first, again["tool_call_id"]) == (["Oban"], reply(), "call_again")
    assert "not run again" in again["content"] and again["content"].endswith("06:10")


def turn_of(*harbours):
    return whole(*(call(json.dumps({"harbour": name}), f"call_{at:06}") for at, name in enumerate(harbours)))


def test_a_call_is_run_again_if_another_stands_between():
    visited = []

    def tides(harbour):
        visited.append(harbour)
        return f"visit {len(visited)}"

    send = scripted(turn_of("Oban", "Uig", "Oban"), DONE)
    run_loop(send, request(), {"tides": tides})
    assert visited == ["Oban", "Uig", "Oban"]
    assert [message["content"] for message in send.bodies[1]["messages"][2:]] == ["visit 1", "visit 2", "visit 3"]


def test_a_repeat_inside_one_turn_does_not_count_as_two_turns(functions, ran):
    run_loop(scripted(turn_of("Mull"), turn_of("Oban", "Uig", "Oban"), turn_of("Oban"), DONE), request(), functions)
    assert ran == ["Mull", "Oban", "Uig", "Oban", "Oban"]


def test_the_same_call_with_the_same_reply_stops_the_loop_but_polling_does_not(functions, ran):
    with pytest.raises(LoopStopped, match="retry-loop"):
        run_loop(scripted(whole(call())), request(), functions)
    assert ran == ["Oban", "Oban"]
    replies = iter("abcd")
    send = scripted(*[whole(call())] * 4, DONE)
    assert run_loop(send, request(), {"tides": lambda harbour: next(replies)}).content == "At 06:10."


def holding(**properties):
    return {"type": "object", "properties": properties}


PATH = holding(path={"type": "string"})
FORCED = {"path": "a", "force": True}


@pytest.mark.parametrize(
    ("schema", "arguments", "runs"),
    [
        (holding(job=PATH), {"job": FORCED}, False),
        (holding(jobs={"items": PATH}), {"jobs": [FORCED]}, False),
        (holding(job={"$ref": "#/$defs/job"}) | {"$defs": {"job": PATH}}, {"job": FORCED}, False),
        (holding(job={"anyOf": [PATH, {"type": "null"}]}), {"job": FORCED}, False),
        (PATH | {"anyOf": [{"required": ["path"]}]}, FORCED, False),
        ({"anyOf": [PATH, holding(force={}) | {"required": ["other"]}]}, FORCED, False),
        (holding(jobs={"additionalProperties": PATH}), {"jobs": {"first": FORCED}}, False),
        ({"allOf": [PATH, holding(force={})]}, FORCED, True),
        (PATH | {"additionalProperties": True}, FORCED, True),
        (PATH | {"patternProperties": {"^f": {}}}, FORCED, True),
        (holding(job={"type": "object"}), {"job": FORCED}, True),
    ],
    ids=range(11),
)
def test_an_unlisted_key_reaches_no_tool(ran, schema, arguments, runs):
    send = scripted(whole(call(json.dumps(arguments))), DONE)
    run_loop(send, request(tools=[tool(parameters=schema)]), {"tides": lambda **given: ran.append(given)})
    assert ran == ([arguments] if runs else [])


@pytest.mark.parametrize("value", ["1e999", "[-1e999]", '"\\ud83c"', '"T\\ufffdrshavn"'])
def test_a_damaged_value_reaches_no_tool(functions, ran, value):
    send = scripted(whole(call(f'{{"harbour": {value}}}')))
    with pytest.raises(LoopStopped, match="repair turn failed"):
        run_loop(send, request(tools=[tool(parameters=holding(harbour={}))]), functions)
    assert ran == []


def test_bytes_that_are_not_utf8_stop_the_loop(functions, ran):
    with pytest.raises(LoopStopped, match="not UTF-8"):
        run_loop(scripted(stream(*SOUND).encode().replace(b"Oban", b"Ob\xffn")), request(), functions)
    assert ran == []


def test_whole_responses_with_empty_fields_and_no_finish_reason_are_used(functions, ran):
    answers = [whole(call(), function_call={"name": "", "arguments": ""}), whole(content="At 06:10."), whole()]
    for answer in answers:
        answer["choices"][0]["finish_reason"] = ""
    assert (run_loop(scripted(*answers), request(), functions).content, ran) == ("At 06:10.", ["Oban"])
    for unsound in (answers[2], whole(call(), finish="cancelled")):
        with pytest.raises(LoopStopped, match="not a finished chat completion"):
            run_loop(scripted(unsound), request(), functions)
    assert ran == ["Oban"]


def test_the_old_finish_reason_beside_sound_calls_is_taken(functions, ran):
    first = whole(call(), finish="function_call", function_call={"name": "", "arguments": ""})
    assert (run_loop(scripted(first, whole(content="Six.")), request(), functions).content, ran) == ("Six.", ["Oban"])


def test_no_call_runs_from_a_response_that_used_up_its_tokens_and_has_no_finish_reason(functions, ran):
    first = whole(call()) | {"usage": {"completion_tokens": 20}}
    first["choices"][0]["finish_reason"] = None
    run_loop(scripted(first, whole(content="Six.")), request(max_tokens=20), functions)
    assert ran == []


@pytest.mark.parametrize("line", ['{"error": {"message": "boom"}}', 'error: {"code": 500, "message": "boom"}'])
def test_no_call_runs_from_a_stream_with_an_error_between_its_frames(functions, ran, line):
    with pytest.raises(LoopStopped):
        run_loop(scripted(stream(*SOUND).replace("\n\n", f"\n\n{line}\n\n", 1)), request(), functions)
    assert ran == []


def test_a_whole_response_may_break_its_line_after_a_brace(functions):
    text = json.dumps(whole(content="Six.")).replace("}, ", "}\n, ", 1)
    assert run_loop(scripted(text), request(), functions).content == "Six."
