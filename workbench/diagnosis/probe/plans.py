"""What a probe asks: a suite of ours, or the user's request with one thing changed at a time."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from workbench.trace import Json
from workbench.wire.request import Request, function_of

# The trials that depend on another's answer, and those that they depend on.
Role = Literal["as given", "fewer tools", "single", "follow-up turn"]
TOOL_RESULT = "High water is at 06:10."


@dataclass(frozen=True)
class ProbeTrial:
    name: str
    body: Json  # without the model
    wanted: list[tuple[str, Json]] | None = None  # the right calls, where we know them
    role: Role | None = None


def _tool(name: str, description: str, **properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


_TEXT: Json = {"type": "string"}
_TIDE = _tool("tide_table", "Tide times for one harbour.", harbour=_TEXT)
_NOTE = _tool("save_note", "Save a note exactly as given.", text=_TEXT)
_CLOCK = _tool("read_clock", "The time now.")
_PARTY = {"type": "object", "properties": {"adults": {"type": "integer"}, "pets": {"type": "array", "items": _TEXT}}}
_BOOK = _tool("book_ferry", "Book a crossing.", party=_PARTY | {"required": ["adults", "pets"]})
_OBAN, _UIG = (("tide_table", {"harbour": harbour}) for harbour in ("Oban", "Uig"))
_UNICODE, _SPACED = "Tórshavn 港 🌊", "  if tide:\n\tsail()\n"
_SUITE: list[tuple[str, str, Json, list[tuple[str, Json]]]] = [
    ("single", "Look up the tides for Oban.", _TIDE, [_OBAN]),
    ("parallel", "Look up the tides for Oban and then Uig, with both calls in this one turn.", _TIDE, [_OBAN, _UIG]),
    ("none", "Use no tool. Say hello.", _TIDE, []),
    (
        "nested",
        'Book the ferry for 2 adults with the pets "dog" and "cat".',
        _BOOK,
        [("book_ferry", {"party": {"adults": 2, "pets": ["dog", "cat"]}})],
    ),
    ("Unicode", f'Save a note whose text is exactly "{_UNICODE}".', _NOTE, [("save_note", {"text": _UNICODE})]),
    (
        "whitespace",
        r'Save a note whose text is the value of the JSON string "  if tide:\n\tsail()\n". Keep all its whitespace.',
        _NOTE,
        [("save_note", {"text": _SPACED})],
    ),
    ("no arguments", "Read the clock.", _CLOCK, [("read_clock", {})]),
    ("forced choice", "Oban is a fine harbour.", _TIDE, [_OBAN]),
    ("follow-up turn", "Look up the tides for Oban.", _TIDE, []),  # goes on from the call that `single` got
]


_ROLES: dict[str, Role] = {"single": "single", "follow-up turn": "follow-up turn"}


def suite() -> list[ProbeTrial]:
    trials = []
    for stream in (False, True):
        for name, prompt, tool, wanted in _SUITE:
            body: Json = {"messages": [{"role": "user", "content": prompt}], "tools": [tool], "stream": stream}
            if name == "forced choice":
                body["tool_choice"] = {"type": "function", "function": {"name": "tide_table"}}
            trials.append(ProbeTrial(f"{name}, streamed" if stream else name, body, wanted, _ROLES.get(name)))
    return trials


def variations(request: Request) -> list[ProbeTrial]:
    body, is_streamed = request.body, request.is_streamed
    unstreamed = {key: value for key, value in body.items() if key not in ("stream_options", "tool_stream")}
    trials = [
        ProbeTrial("as given", body, role="as given"),
        ProbeTrial(f"streaming {'off' if is_streamed else 'on'}", unstreamed | {"stream": not is_streamed}),
    ]
    if request.choice[0] != "auto":
        trials.append(ProbeTrial("tool_choice auto", body | {"tool_choice": "auto"}))
    if request.functions and request.parallel_calls is not False:
        trials.append(ProbeTrial("parallel calls off", body | {"parallel_tool_calls": False}))
    if len(request.functions) > 1:
        trials.append(ProbeTrial("fewer tools", body, role="fewer tools"))  # the first answer tells which
    return trials


def with_fewer_tools(request: Request, called: Collection[str]) -> Json:
    """The request with only the tools that it is seen to need, or else with the first half of them."""
    names = list(request.functions)
    kept = [name for name in (request.choice[1], *called) if name in names] or names[: len(names) // 2]
    kept = list(dict.fromkeys(kept))[: len(names) - 1]
    tools = [tool for tool in request.body["tools"] if isinstance(tool, dict) and function_of(tool).get("name") in kept]
    return request.body | {"tools": tools}
