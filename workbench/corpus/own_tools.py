"""The user's own tools: reading them from a file, and scenarios that call them with awkward but valid values."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workbench.corpus.made_up_values import arguments_for
from workbench.corpus.scenarios import Scenario
from workbench.corpus.triggers import ANYWHERE, PLAIN, TRIGGERS, Trigger
from workbench.errors import InputError
from workbench.files import notify
from workbench.schema import BrokenSchema, argument_problems, check_tool_schema
from workbench.trace import Json
from workbench.wire.request import is_request, plain_request, read_request
from workbench.wire.request_file import body_in

ToolsSource = str | Path | Json | list[Json]
_NO_PARAMETERS = {"type": "object", "properties": {}}


@dataclass(frozen=True, kw_only=True)
class OwnCall(Scenario):
    """A call to one of the user's tools. Every call is valid under the tool's schema."""

    trigger: Trigger
    tried: Json  # the arguments that hold the trigger
    others: Json  # plain values for the rest

    @property
    def function(self) -> Json:
        return dict(self.tools[0]["function"])

    @property
    def arguments(self) -> Json:
        return dict(self.message["tool_calls"][0]["arguments"])

    def with_only(self, *keys: str) -> "OwnCall":
        """The trigger in these arguments alone, beside those that the tool cannot do without."""
        needed = self.others | {key: self.tried[key] for key in keys}
        for key in self.others:
            if key not in keys and not argument_problems(self.function["parameters"], without := _without(needed, key)):
                needed = without
        places = [str(list(self.others).index(key) + 1) for key in keys] or ["0"]
        name, tried = ".".join([self.name.partition(".")[0], *places]), {key: self.tried[key] for key in keys}
        return replace(self, name=name, message=_calling(self.function["name"], needed, self.message), tried=tried)

    def with_each_type_last(self) -> Iterator["OwnCall"]:
        """Parsers end the last value in another way than the others, and each type in its own."""
        for kind in dict.fromkeys(map(type, self.tried.values())):
            keys = [key for key, value in self.tried.items() if type(value) is kind]
            if self.trigger.name not in ANYWHERE and [*self.arguments][-1] not in keys:
                short = self.with_only(*keys)
                yield from [short] if [*short.arguments][-1] in keys else []

    def with_required_first(self) -> "OwnCall":
        """Some grammars allow only this order, and others only the schema's."""
        required = self.function["parameters"].get("required", ())
        arguments = dict(sorted(self.arguments.items(), key=lambda item: item[0] not in required))
        return replace(self, message=_calling(self.function["name"], arguments, self.message))


def read_tools(source: ToolsSource) -> list[Json]:
    """The tools of a request, of a list, or of MCP's `tools/list`, as Chat Completions takes them."""
    if isinstance(source, str | Path):
        where, value = str(source), body_in(Path(source))[0]
    else:
        where, value = "`tools`", source
    tools = []
    for function in _functions(value, where):
        parameters = function.get("parameters") or _NO_PARAMETERS
        tools.append({"type": "function", "function": function | {"parameters": parameters}})
    if not tools:
        raise InputError(f"{where} holds no tools. Give a request, a list of tools, or the result of MCP's tools/list.")
    return tools


def _functions(value: Any, where: str) -> list[Json]:
    if isinstance(value, dict) and is_request(value) and value.keys() != {"tools"}:
        return list(read_request(value, where).functions.values())
    for wrapper in ("result", "tools"):
        if isinstance(value, dict) and wrapper in value:
            value = value[wrapper]
    if isinstance(value, dict) and value.keys() & {"function", "parameters", "input_schema", "inputSchema"}:
        value = [value]
    if not isinstance(value, list):
        return []
    tools = [_as_api_tool(entry) for entry in value if isinstance(entry, dict)]
    return list(plain_request(tools).functions.values())


def _as_api_tool(entry: Json) -> Json:
    return entry | {"parameters": entry["inputSchema"]} if "inputSchema" in entry else entry


def scenarios_for(tools: list[Json], reasoning: str | None = None) -> list[OwnCall]:
    """For each tool a plain call, and then a few for each trigger that any of its arguments can hold."""
    calls: list[OwnCall] = []
    for tool in tools:
        name = tool["function"]["name"]
        slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "tool"
        taken = {call.name for call in calls}
        while any(f"{slug}-{trigger.name}" in taken for trigger in (PLAIN, *TRIGGERS)):
            slug += "-2"
        try:
            found = _arguments_by_trigger(tool["function"]["parameters"])
        except BrokenSchema as error:
            notify(f"The tool {name} is left out, as its schema cannot be used: {error}")
            continue
        for trigger, tried in found.items():
            message = _calling(name, found[PLAIN] | tried, {"content": None, "reasoning_content": reasoning})
            about = f"Each argument that can hold it has {trigger.about}."
            scenario = f"{slug}-{trigger.name}", message, [tool], about, ["x-own-tools"]
            calls.append(whole := OwnCall(*scenario, trigger=trigger, tried=tried, others=found[PLAIN]))
            calls += whole.with_each_type_last()
    if not calls:
        raise InputError("No call could be made up for these tools. Mend their schemas, or add `examples` to them.")
    return calls


def _calling(name: str, arguments: Json, message: Json) -> Json:
    return message | {"tool_calls": [{"name": name, "arguments": arguments}]}


def _without(arguments: Json, key: str) -> Json:
    return {other: value for other, value in arguments.items() if other != key}


def _arguments_by_trigger(parameters: Json) -> dict[Trigger, Json]:
    """For each trigger, the arguments to which it gives a value that they have not had yet."""
    check_tool_schema(parameters)
    plain = arguments_for(parameters, PLAIN)
    for key in list(plain):
        # An optional argument that we cannot make valid is left out.
        if len(argument_problems(parameters, _without(plain, key))) < len(argument_problems(parameters, plain)):
            plain = _without(plain, key)
    if problems := argument_problems(parameters, plain):
        raise BrokenSchema(f"no valid arguments were found ({problems[0]}). Give that part `examples`")
    found = {PLAIN: plain}
    for trigger in TRIGGERS:
        tried: Json = {}
        for key, value in arguments_for(parameters, trigger).items():
            is_new = key in plain and all(repr(value) != repr(earlier.get(key, ...)) for earlier in found.values())
            if is_new and not argument_problems(parameters, plain | tried | {key: value}):
                tried[key] = value
        if tried:
            found[trigger] = tried
    return found
