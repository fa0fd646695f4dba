"""Small fixtures and scripted parsers for the tests."""

import json
import subprocess
import sys

from workbench.corpus.pasted import pasted_fixture
from workbench.formats.models import model_named
from workbench.runs.live import LiveEngine
from workbench.wire.request import plain_request

GLM = "zai-org/GLM-4.7"
WRITE = {
    "type": "function",
    "function": {
        "name": "write",
        "parameters": {
            "type": "object",
            "properties": {"text": {"type": "string"}, "count": {"type": "integer"}},
            "required": ["text"],
        },
    },
}


def glm_call(text, count=None):
    extra = "" if count is None else f"<arg_key>count</arg_key><arg_value>{count}</arg_value>"
    return f"<tool_call>write<arg_key>text</arg_key><arg_value>{text}</arg_value>{extra}</tool_call>"


def fixture_of(raw, model=GLM, tools=(WRITE,), thinking=False, **options):
    return pasted_fixture(raw, model_named(model), plain_request(list(tools), thinking), **options)


def call(text="hi", **more):
    return {"name": "write", "arguments": {"text": text, **more}}


def saying(*outputs):
    """A parser that ignores its input and gives `outputs` at the end."""

    class Scripted:
        def feed(self, text):
            return None

        def finish(self):
            for output in outputs:
                if isinstance(output, Exception):
                    raise output
                yield output

    return Scripted


def case_of(raw, *outputs, **options):
    return LiveEngine(saying(*outputs)).replay(fixture_of(raw, **options))


def workbench(*arguments, cwd, **options):
    command = [sys.executable, "-m", "workbench", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)


def write_lines(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
