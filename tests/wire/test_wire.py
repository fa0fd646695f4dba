import io
import json
import pprint
import shlex
import textwrap
from itertools import permutations, product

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
    chunks,
    part,
    reply,
    request,
    sse,
    stream,
    whole,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from workbench.diagnosis.doctor import doctor
from workbench.diagnosis.reading import sources
from workbench.errors import InputError
from workbench.judge.compare import parse_to_json
from workbench.trace import Call
from workbench.wire.chat import read_chunk

PLACE = "Tórshavn's 🌊"
ARGUMENTS = json.dumps({"harbour": PLACE}, ensure_ascii=False)
RIGHT = {
    "content": "Wait... one look.",
    "reasoning_content": "Tides.",
    "tool_calls": [{"name": "tides", "arguments": {"harbour": PLACE}}],
}
CHUNKS = chunks({"reasoning": "Tides."}, {"content": RIGHT["content"]}, OPEN, part(ARGUMENTS[:9]), part(ARGUMENTS[9:]))
LINES = [f"data: {json.dumps(each, ensure_ascii=False)}" for each in CHUNKS] + ["data: [DONE]"]
SSE = "\n\n".join(LINES) + "\n\n"
WHOLE = whole(call(ARGUMENTS), content=RIGHT["content"], reasoning_content="Tides.")
OBJECTS = [ChatCompletionChunk.model_validate(each) for each in CHUNKS]
USE = {"type": "tool_use", "id": "toolu_a1b2c3", "name": "tides", "input": {"harbour": PLACE}}
ITEM = {"type": "function_call", "call_id": "call_a1b2c3", "name": "tides", "arguments": ARGUMENTS}


def read_captures(*given):
    return doctor(*given).captures


def events(*found):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in found)


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def anthropic(*blocks):
    ending = [{"type": "message_delta", "delta": {"stop_reason": "tool_use"}}, {"type": "message_stop"}]
    return events({"type": "message_start", "message": {"model": "m"}}, {"type": "ping"}, *blocks, *ending)


def responses(*fragments):
    return events(
        {"type": "response.created", "response": {"model": "m"}},
        {"type": "response.reasoning_summary_text.delta", "delta": "Tides."},
        {"type": "response.output_text.delta", "delta": RIGHT["content"]},
        {"type": "response.output_item.added", "output_index": 2, "item": ITEM | {"arguments": ""}},
        *({"type": "response.function_call_arguments.delta", "output_index": 2, "delta": text} for text in fragments),
        {"type": "response.output_item.done", "output_index": 2, "item": ITEM},
        {"type": "response.completed", "response": {"output": [ITEM]}},
    )


def ndjson(*messages):
    lines = [{"model": "m", "message": message, "done": False} for message in messages]
    return "".join(json.dumps(line) + "\n" for line in [*lines, {"message": {}, "done": True, "done_reason": "stop"}])


NDJSON = ndjson(
    {"thinking": "Tides."},
    {"content": RIGHT["content"]},
    {"tool_calls": [{"function": {"name": "tides", "arguments": {"harbour": PLACE}}}]},
)
VERBOSE = """*   Trying 127.0.0.1:443...
> POST /v1/chat/completions HTTP/2
> Host: example.test
> Authorization: Bearer 0f3a9c1d77e2
} [211 bytes data]
< HTTP/2 200
< nel: {"report_to":"errors","max_age":60}
{ [5 bytes data]
"""
FORMS = {
    "sse": SSE,
    "bom and crlf": "\ufeff" + SSE.replace("\n", "\r\n"),
    "comments": SSE.replace("\n\n", "\n\n: keep-alive, no error\n\n"),
    "no space": SSE.replace("data: ", "data:"),
    "no blank lines": SSE.replace("\n\n", "\n"),
    "one line": SSE.replace("\n\n", " "),
    "fenced, with prose": f"Here is the data:\n```json\n{SSE}```\nAny ideas?",
    "indented": textwrap.indent(SSE, "    "),
    "quoted": textwrap.indent(SSE, "> "),
    "logged": "\n".join(f"2026-01-05 10:00:01 [DEBUG] got {line}" for line in LINES),
    "logged chunks": "\n".join(f"[DEBUG] chunk: {json.dumps(each)}" for each in CHUNKS),
    "several data lines": "\n\n".join(textwrap.indent(json.dumps(each, indent=1), "data: ") for each in CHUNKS),
    "curl -i": f"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n{SSE}",
    "curl -v": f"{VERBOSE}{SSE}* Connection #0 left intact",
    "pretty": "\n".join(json.dumps(each, indent=2) for each in CHUNKS),
    "pretty with commas": ",\n".join(json.dumps(each, indent=2) for each in CHUNKS),
    "pretty after data": "\n\n".join(f"data: {json.dumps(each, indent=2)}" for each in CHUNKS),
    "array": json.dumps(CHUNKS, indent=2),
    "byte lines": "\n".join(repr(line.encode()) for line in SSE.split("\n")),
    "byte stretches": "\n".join(repr(SSE.encode()[at : at + 7]) for at in range(0, len(SSE.encode()), 7)),
    "printed dictionaries": "\n".join(map(pprint.pformat, CHUNKS)),
    "printed objects": "\n".join(map(repr, OBJECTS)),
    "printed list": repr(OBJECTS),
    "printed choices": "\n".join(repr(each.choices[0]) for each in OBJECTS),
    "printed deltas": "\n".join(repr(each.choices[0].delta) for each in OBJECTS),
    "printed response": repr(ChatCompletion.model_validate(WHOLE)),
    "printed message": repr(ChatCompletion.model_validate(WHOLE).choices[0].message),
    "objects": OBJECTS,
    "object": ChatCompletion.model_validate(WHOLE),
    "dictionary": WHOLE,
    "lines": LINES,
    "bytes": SSE.encode(),
    "log record": {"request": request(), "response": WHOLE},
    "ollama": NDJSON,
    "messages": anthropic(
        *block(0, {"type": "thinking", "thinking": ""}, {"thinking": "Tides."}, {"signature": "x"}),
        *block(1, {"type": "text", "text": ""}, {"text": RIGHT["content"]}),
        *block(2, {"type": "server_tool_use", "input": {}}, {"partial_json": "{}"}),
        *block(3, USE | {"input": {}}, {"partial_json": ARGUMENTS[:9]}, {"partial_json": ARGUMENTS[9:]}),
    ),
    "anthropic whole": {
        "type": "message",
        "content": [{"type": "thinking", "thinking": "Tides."}, {"type": "text", "text": RIGHT["content"]}, USE],
        "stop_reason": "tool_use",
    },
    "responses": responses(ARGUMENTS[:9], ARGUMENTS[9:]),
    "responses without deltas": responses(),
    "responses whole": {
        "object": "response",
        "status": "completed",
        "error": None,
        "output": [
            {"type": "reasoning", "summary": [{"text": "Tides."}]},
            {"type": "message", "content": [{"type": "output_text", "text": RIGHT["content"]}]},
            ITEM,
        ],
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_parse_and_no_finding(form):
    diagnosis = doctor(FORMS[form])
    assert [found.message for found in diagnosis.findings] == []
    assert (len(diagnosis.captures), parse_to_json(diagnosis.parse)) == (1, RIGHT)


def test_a_capture_keeps_each_chunk_with_its_line(tmp_path):
    (tmp_path / "s.sse").write_text(f": hello\n\n{SSE}", encoding="utf-8")
    (capture,) = read_captures(tmp_path / "s.sse")
    assert capture.chunks == tuple((3 + 2 * place, line[6:]) for place, line in enumerate(LINES))
    assert [step.fed for step in capture.trace.steps] == [1, 2, 3, 4, 5, 6, 7, 7]
    assert [line for line, _ in read_captures(FORMS["byte lines"])[0].chunks] == list(range(1, 16, 2))


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(SSE.encode("utf-8-sig"))))
    assert parse_to_json(doctor("-").parse) == RIGHT


BODY = request(user="O'Neill $HOME")
COMMANDS = [
    f"$ curl -sN https://example.test/v1/chat/completions \\\n  -d {shlex.quote(json.dumps(BODY, indent=2))}",
    f"curl --data-raw={json.dumps(json.dumps(BODY)).replace('$', chr(92) + '$')} example.test/v1/chat/completions",
    "curl 'https://example.test/v1/chat/completions' --data-raw $'" + json.dumps(BODY).replace("'", "\\'") + "'",
    f"curl https://example.test/v1/chat/completions -d @- <<EOF\n{json.dumps(BODY, indent=2)}\nEOF",
    f"POST https://example.test/v1/chat/completions\nContent-Type: application/json\n\n{json.dumps(BODY, indent=2)}",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_with_its_output(command):
    (capture,) = read_captures(f"{command}\n{SSE}")
    assert (capture.request.body, capture.provider, len(capture.chunks)) == (BODY, "example.test", len(LINES))


def test_nothing_is_evaluated_or_opened(tmp_path):
    mark, body = tmp_path / "mark", tmp_path / "body.json"
    body.write_text(json.dumps(request()))
    code = f"ChatCompletionChunk(id=__import__('pathlib').Path({str(mark)!r}).touch(), choices=[])"
    for paste in (code, f"curl $(touch {mark}) -d @{body}"):
        with pytest.raises(InputError):
            doctor(paste)
    assert not mark.exists()


@pytest.mark.parametrize(
    "paste",
    [
        "\n\n".join([*LINES[:3], "...", *LINES[5:]]),
        "\n\n".join([*LINES[:5], "[... 40 more chunks ...]"]),
        "\n\n".join([*LINES[:4], LINES[4][:150] + "...", *LINES[5:]]),
        SSE.replace('"created": 1,', "...,"),
        FORMS["pretty"].replace('"created": 1,', "…"),
        FORMS["printed objects"].replace("created=1", "..."),
        stream(OPEN, part('{"harbour": "Ob...')),
        json.dumps(request(tools=[])).replace("[]", "[...]"),
    ],
)
def test_a_shortened_paste_is_not_the_providers_fault(paste):
    assert alarms(paste) == {"paste-shortened"}
    assert "paste is incomplete" in doctor(paste).verdict


@pytest.mark.parametrize("form", ["sse", "ollama", "printed objects", "messages"])
def test_a_hard_wrapped_paste_is_reported_and_read(form):
    codes = set()
    for width in range(30, 100):
        lines = [line[at : at + width] for line in FORMS[form].split("\n") for at in range(0, len(line) or 1, width)]
        diagnosis = doctor("\n".join(lines))
        codes |= {found.code for found in diagnosis.findings}
        assert parse_to_json(diagnosis.parse) == RIGHT
    assert codes == {"paste-wrapped"}


@pytest.mark.parametrize(
    "bad", [LINES[1][:70] + "\n\n", LINES[1][:70], "data: upstream reset\n\n", 'data: {"choices": 7}\n\n']
)
def test_reading_goes_on_after_a_corrupt_frame(bad):
    diagnosis = doctor(SSE.replace(LINES[1] + "\n\n", bad))
    assert [(found.code, found.step) for found in diagnosis.findings] == [("frame-corrupt", 1)]
    assert parse_to_json(diagnosis.parse) == RIGHT | {"reasoning_content": None}


def test_damage_in_other_protocols():
    assert alarms(NDJSON.replace('look."}, "done": false}', "lo")) == {"frame-corrupt"}
    assert alarms(responses(ARGUMENTS[9:])) == {"frame-corrupt"}
    events = responses(ARGUMENTS).split("\n\n")
    again = [event.replace("a1b2c3", "d4e5f6") for event in events[3:6]]
    assert alarms("\n\n".join([*events[:6], *again, *events[6:]])) == {"index-reused"}
    assert alarms(FORMS["pretty"].replace('"content": ', '"content" ')) == {"paste-unreadable"}
    assert alarms(SSE[: SSE.index("Tórshavn")]) == {"stream-cut"}


def test_an_anthropic_call_without_fragments_keeps_its_input():
    assert doctor(anthropic(*block(0, USE | {"input": {}}, {"partial_json": ""}))).parse.tool_calls[0].arguments == "{}"


def test_a_null_delta_says_nothing():
    assert doctor(responses().replace('"Tides."', "null")).parse.reasoning_content is None


def test_only_the_first_choice_is_read():
    assert read_chunk(chunk({"content": "second"}, index=1)) is None
    assert read_chunk(chunk({"content": "first"}, index="0")).content == "first"


def test_histories_of_other_protocols():
    result = {"type": "tool_result", "tool_use_id": USE["id"], "content": [{"type": "text", "text": "06:10"}]}
    native = {"function": {"name": "tides", "arguments": {"harbour": PLACE}}}
    for body, protocol in (
        (
            request(
                assistant(content=[USE]),
                ASK | {"content": [result]},
                tools=[{"name": "tides", "input_schema": HARBOUR}],
            ),
            "messages",
        ),
        (request(assistant(native), {"role": "tool", "content": "06:10"}), "ollama"),
        (
            {
                "model": "m",
                "input": [ASK, ITEM, {"type": "function_call_output", "call_id": "call_a1b2c3", "output": "06:10"}],
            },
            "responses",
        ),
    ):
        found = read_captures(body)[0].request
        assert (found.protocol, [message.role for message in found.messages]) == (
            protocol,
            ["user", "assistant", "tool"],
        )
        assert (found.messages[1].calls[0].arguments, found.messages[2].text) == (ARGUMENTS, "06:10")
        assert alarms(body) == set()


# With an id of its own, a request right before the response is taken for the one that it answers.
@pytest.mark.parametrize(
    ("order", "id"), [*product(permutations("abc"), ["call_a1b2c3"]), *product(["abc", "bac", "bca", "cab"], ["mine"])]
)
def test_files_pair_in_any_order(order, id):
    given = {"a": request(), "b": stream(*SOUND), "c": request(assistant(call(id=id)), reply(id))}
    (capture,) = read_captures(*(given[name] for name in order))
    assert (capture.request.body, capture.next_request.body) == (given["a"], given["c"])


def test_a_log_of_several_turns_and_a_retry():
    second = request(assistant(call()), reply())
    lost = stream(part("{", id="call_lost99x", name="tides"), finish=None, done=False)
    log = [json.dumps(request()), lost, json.dumps(request()), stream(*SOUND), json.dumps(second), json.dumps(whole())]
    found = read_captures("\n".join(log))
    assert [(len(each.request.messages), bool(each.next_request)) for each in found] == [
        (1, False),
        (1, True),
        (3, False),
    ]


def test_folders_keep_their_own_requests(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.sse").write_text(stream(*SOUND))
        (tmp_path / name / "2.json").write_text(json.dumps(request(model=name)))
    assert [capture.model for capture in read_captures([tmp_path / "a", str(tmp_path / "b")])] == ["a", "b"]


def test_keys_are_masked_wherever_they_come_out():
    key, shaped = "0f3a9c1d77e2.Zq", "sk-or-v1-0123456789abcdefghij"
    text = json.dumps({"harbour": f"{key} {shaped}"})
    pieces = [text[at : at + 5] for at in range(0, len(text), 5)]
    tokens = [{"token": piece, "bytes": list(piece.encode())} for piece in pieces]
    paste = (
        f"curl https://me:hunter2@example.test/v1/chat/completions?key=abcd1234efgh -H 'Authorization: Bearer {key}'\n"
        + sse(
            [
                chunk(OPEN),
                *(
                    chunk(part(piece), logprobs={"content": [token]})
                    for piece, token in zip(pieces, tokens, strict=True)
                ),
            ],
            done=False,
        )
        + sse([chunk(finish="tool_calls")])
        + json.dumps(request(assistant(call(text)), reply()))
    )
    diagnosis = doctor(paste, f"AuthenticationError: no such key {key}")
    (capture,) = diagnosis.captures
    shown = json.dumps([diagnosis.to_json(), capture.chunks, capture.remarks, capture.next_request.body]) + repr(
        capture.trace
    )
    assert not [secret for secret in ("hunter2", "abcd1234", "3a9c1", "d77e2", "56789", "bcde") if secret in shown]
    assert [found.code for found in diagnosis.findings] == ["request-rejected"]
    assert diagnosis.raw_outputs[0].text == json.dumps({"harbour": f"{'*' * 15} sk-{'*' * 26}"})


@pytest.mark.parametrize(
    "place",
    ["Authorization: Basic %s", "{'authorization': 'Bearer %s'}", "X-API-Key: %s", 'api_key="%s"', "export MY_KEY=%s"],
)
def test_a_key_is_known_by_its_place(place):
    assert (
        doctor(f"{place % 'q8Zr41mNpL'}\n{stream({'content': 'q8Zr41mNpL'}, finish='stop')}").parse.content == "*" * 10
    )


def test_what_only_looks_like_a_key_is_kept():
    fields = {
        "api_key": 1234567890123,
        "x-api-key": None,
        "authorization": "pending",
        "object_key": "tides/2026/q1.csv",
    }
    text = json.dumps(
        fields | {"words": ["task-force-1-2-3-4-5-6-7-8", "hf_hub_download_everything", "authorization", "a1b2"]}
    )
    assert doctor(whole(call(text))).parse.tool_calls == (Call("tides", text, "call_a1b2c3"),)


@pytest.mark.parametrize(
    ("paste", "message"),
    [
        ("missing.sse", "holds no request"),
        ("", "holds no request"),
        ('\n\n{"model": "m" "messages": []}', "paste 1:3: cannot read .*Expecting ','"),
        ('{"messages": [7]}', r"\$.messages\[0\] is not"),
        ('\ndata: {"a": ' + "[" * 100_000, "paste 1:2: nested deeper than the limit of 150"),
        ("ChatCompletion(id=" + "(" * 100_000, "nested deeper"),
        (object(), "cannot be written as JSON"),
    ],
    ids=range(7),
)
def test_bad_input_is_refused_with_its_cause(paste, message):
    with pytest.raises(InputError, match=message):
        doctor(paste)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(sources.MAX_CAPTURE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 128 MB"):
        doctor(tmp_path / "big")


def test_a_long_argument():
    text = json.dumps({"harbour": 'a "line" {[\n' * 45_000})
    fragments = (part(text[at : at + 200]) for at in range(0, len(text), 200))
    for response in (whole(call(text)), stream(OPEN, *fragments)):
        diagnosis = doctor(request(), response)
        assert (diagnosis.findings, diagnosis.parse.tool_calls[0].arguments) == ((), text)


def survives(*pasted):
    try:
        json.dumps(doctor(*pasted).to_json())
    except InputError as error:
        assert "\n" not in str(error)


TEXTS = [form for form in FORMS.values() if isinstance(form, str)] + COMMANDS
SCRAPS = [
    "",
    "\n",
    "...",
    '"',
    "'",
    "\\",
    "{",
    "}",
    "[",
    "(",
    "data: ",
    "null",
    "\ud83d",
    "\0",
    "b'",
    "curl ",
    "-1e999",
]
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 30), st.sampled_from(SCRAPS)), min_size=1, max_size=5)


@settings(max_examples=500)
@given(st.sampled_from(TEXTS), EDITS)
def test_damaged_text_gives_no_traceback(text, edits):
    for place, length, scrap in edits:
        at = int(place * len(text))
        text = text[:at] + scrap + text[at + length :]
    survives(request(), text)


DOCUMENTS = [
    [
        request(tool_choice={"type": "function", "function": {"name": "tides"}}),
        *chunks(*SOUND),
        request(assistant(call()), reply()),
    ],
    [request(model="kimi-k2.5"), WHOLE | {"usage": {"completion_tokens": 3}}, {"error": {"message": "x"}}],
    [{"model": "m", "input": [ASK, ITEM, {"type": "function_call_output"}]}, FORMS["responses whole"]],
    [
        request(assistant(content=[USE]), ASK | {"content": [{"type": "tool_result", "tool_use_id": "x"}]}),
        FORMS["anthropic whole"],
    ],
    *(
        [json.loads(line[line.index("{") :]) for line in FORMS[form].split("\n") if "{" in line]
        for form in ("ollama", "messages", "responses")
    ),
]
ODD_VALUES = [
    None,
    True,
    -1,
    1.5,
    "",
    "x",
    "\udc00",
    [],
    {},
    [None],
    [[]],
    [{}],
    {"type": []},
    {"$ref": "#"},
    {OBAN: 1},
]


def slots(value):
    for key in value.keys() if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@settings(max_examples=500)
@given(st.sampled_from(DOCUMENTS), st.randoms(use_true_random=False))
def test_values_of_any_type_give_no_traceback(documents, random):
    documents = json.loads(json.dumps(documents))
    for holder, key in random.sample(list(slots(documents)), 3):
        holder[key] = random.choice(ODD_VALUES)
    survives("\n".join(map(json.dumps, documents)))


def test_the_last_event_of_a_response_must_hold_the_arguments_that_were_streamed():
    def ending_in(arguments):
        done = {"type": "response.output_item.done", "output_index": 0, "item": ITEM}
        last = {"type": "response.completed", "response": {"output": [ITEM | {"arguments": arguments}]}}
        return events({"type": "response.created", "response": {}}, done, last)

    assert alarms(ending_in(json.dumps(json.loads(ITEM["arguments"]), indent=1))) == set()
    assert [alarms(ending_in(lost)) for lost in ("{}", "", '{"har')] == [{"frame-corrupt"}] * 3
