"""Builders of requests and responses for the tests of the readers, the doctor, the probe and the loop."""

import json
from unittest.mock import patch

import pytest

from workbench.cli import main
from workbench.diagnosis.doctor import doctor

OBAN = '{"harbour": "Oban"}'
HARBOUR = {"type": "object", "properties": {"harbour": {"type": "string"}}, "required": ["harbour"]}
ASK = {"role": "user", "content": "When is high water at Oban?"}


def tool(name="tides", parameters=HARBOUR, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def request(*messages, **fields):
    return {"model": "some-model", "messages": [ASK, *messages], "tools": [tool()]} | fields


def call(arguments=OBAN, id="call_a1b2c3", name="tides"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def assistant(*calls, **fields):
    return {"role": "assistant", "content": ""} | ({"tool_calls": list(calls)} if calls else {}) | fields


def reply(id="call_a1b2c3", content="06:10"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def chunk(delta=None, finish=None, **choice):
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish, **choice}]
    return {"id": "chat-1", "object": "chat.completion.chunk", "created": 1, "model": "some-model", "choices": choices}


def part(arguments=None, index=0, id=None, name=None):
    """A delta with one fragment of a call."""
    function = {key: value for key, value in (("name", name), ("arguments", arguments)) if value is not None}
    fields = {"index": index, "id": id, "type": "function" if id else None, "function": function}
    return {"tool_calls": [{key: value for key, value in fields.items() if value is not None}]}


OPEN = part("", id="call_a1b2c3", name="tides")
SOUND = (OPEN, part('{"harbour": '), part('"Oban"}'))


def chunks(*deltas, finish="tool_calls"):
    return [chunk({"role": "assistant"}), *map(chunk, deltas), *([chunk(finish=finish)] if finish else [])]


def sse(events, done=True):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n" * done


def stream(*deltas, finish="tool_calls", done=True):
    return sse(chunks(*deltas, finish=finish), done)


def whole(*calls, finish=None, **fields):
    finish = finish or ("tool_calls" if calls else "stop")
    choices = [{"index": 0, "message": assistant(*calls, **fields), "finish_reason": finish}]
    return {"id": "chat-1", "object": "chat.completion", "created": 1, "model": "some-model", "choices": choices}


def counted(response, tokens, **details):
    return response | {"usage": {"completion_tokens": tokens, "completion_tokens_details": details}}


def alarms(*sources, **options):
    """The codes of the errors and warnings."""
    return {found.code for found in doctor(*sources, **options).findings if found.severity != "note"}


def command(capsys, *arguments):
    """The exit status, the output and the errors of a command."""
    with patch("sys.argv", ["workbench", *map(str, arguments)]), pytest.raises(SystemExit) as ending:
        main()
    return ending.value.code, *capsys.readouterr()
