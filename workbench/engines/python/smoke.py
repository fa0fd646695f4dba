"""What an untested build must do before it is judged, or its results would be about our driver."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from workbench.corpus.script import Script
from workbench.engines.base import Replay
from workbench.engines.python.bodies import PLAIN_REQUEST
from workbench.engines.python.model_directory import fallback_template
from workbench.errors import Blocked, ReplayError, Unsupported
from workbench.formats.models import model_named
from workbench.trace import Json, Token
from workbench.wire.request import Request, plain_request

# These two share no parser, so a build with a bug in one parser can still show that the driver works.
_CALLS = {
    "Qwen/Qwen3-0.6B": '<think>\nLook.\n</think>\n\n<tool_call>\n{"name": "tide", "arguments": {}}\n</tool_call>',
    "zai-org/GLM-4.7": "Look.</think><tool_call>tide</tool_call>",
}
_ONLY_JSON = {"response_format": {"type": "json_schema", "json_schema": {"name": "any", "schema": {"type": "object"}}}}
Replayer = Callable[[Script], Replay]  # without streaming, and token by token


def smoke_test(chat: Replayer, endpoint: Replayer, has_grammars: bool) -> str | None:
    """What went wrong with the first model, if something did with each. `endpoint` is the one that the user chose."""
    faults = []
    for repo in _CALLS:
        try:
            fault = next(_faults(chat, endpoint, repo, has_grammars), None)
        except ReplayError as error:  # which no parser's bug causes
            return str(error)
        except Unsupported as error:
            fault = str(error)
        if fault is None:
            return None
        faults.append(fault)
    return faults[0]


def _faults(chat: Replayer, endpoint: Replayer, repo: str, has_grammars: bool) -> Iterator[str]:
    call = _CALLS[repo]
    for trace in chat(_script(repo, call)).traces.values():
        parse = trace.parse
        if [it.name for it in parse.tool_calls] != ["tide"] or (parse.reasoning_content or "").strip() != "Look.":
            yield f"reasoning and a call came out as {parse}"
    cut = chat(replace(_script(repo, call.partition("tide")[0]), stop=None)).traces.values()
    if not any(trace.finish_reason == "length" or trace.parse.exception for trace in cut):  # many get one mode wrong
        yield "a cut call was not reported as cut"
    words = call.partition("<tool_call>")[0] + "Good day"
    with suppress(Unsupported):  # as each case will say of an endpoint that takes no tools yet
        for trace in endpoint(_script(repo, words)).traces.values():
            if not (trace.parse.content or "").endswith("Good day"):
                yield f"'Good day' came out as {trace.parse}"
    if has_grammars:
        chat(_script(repo, words.replace("Good day", "").rstrip() + "{}", _ONLY_JSON))
        with suppress(Blocked):
            chat(_script(repo, words, _ONLY_JSON))
            yield "a grammar for JSON took plain words"


def _script(repo: str, raw: str, fields: Json | None = None) -> Script:
    model = model_named(repo)
    prompt = model.generation_prompt(True)
    model = replace(model, template=fallback_template(model, prompt))  # so that none need be downloaded
    request = Request(plain_request([] if fields else PLAIN_REQUEST.tools, True).body | (fields or {}))
    pieces = re.findall(r"</?\w+>|\w+|.", raw, re.DOTALL)
    tokens = tuple(model.token(piece) if piece.startswith("<") else Token(piece.encode()) for piece in pieces)
    return Script(model, request, tokens, "", model.token(model.stops[0]), prompt)
