"""A request of any protocol, in one shape."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from workbench.errors import InputError
from workbench.trace import Call, Delta, Json
from workbench.wire.chat import json_text, read_message, text_of
from workbench.wire.messages import read_blocks
from workbench.wire.responses import read_items

_THINKING_FIELDS = ("enable_thinking", "think", "thinking", "reasoning", "reasoning_effort")
# A script decides what the model says and how it is streamed, so these fields have nothing left to change.
_SCRIPTED_FIELDS = (
    *("model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "max_output_tokens"),
    *("temperature", "top_p", "top_k", "min_p", "seed", "frequency_penalty", "presence_penalty"),
    *("logprobs", "top_logprobs", "user", "metadata", "store", "keep_alive"),
)


@dataclass(frozen=True, slots=True)
class Message:
    path: str  # where it is in the body
    role: str  # a tool's result is `tool` in every protocol
    text: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    reply_to: str | None = None


@dataclass(frozen=True, eq=False)
class Request:
    """What a client asked. Replay, doctor, probe and loop all read it through this one type."""

    body: Json  # as it was sent
    protocol: str = "chat"  # or messages, responses, ollama
    messages: tuple[Message, ...] = ()
    source: str = "request"  # the file or paste, and the line in it
    line: int = 1
    host: str | None = None

    def where(self, path: str) -> str:
        return f"{self.source}:{self.line} {path}"

    @property
    def model(self) -> str | None:
        return text_of(self.body.get("model")) or None

    @cached_property
    def functions(self) -> dict[str, Json]:
        """Each tool that has a name, as `{name, description, parameters}`."""
        tools = self.body.get("tools")
        found = (function_of(tool) for tool in tools if isinstance(tool, dict)) if isinstance(tools, list) else ()
        return {function["name"]: function for function in found if isinstance(function.get("name"), str)}

    @property
    def tools(self) -> list[Json]:
        """The tools as Chat Completions takes them. In a request of that shape they stay exactly as sent."""
        if self.protocol in ("chat", "ollama"):
            sent: list[Json] = self.body.get("tools") or []
            return sent
        return [{"type": "function", "function": function} for function in self.functions.values()]

    @property
    def thinking(self) -> bool | None:
        """Whether thinking is on, in whichever dialect the request says so. None leaves it to the model."""
        for holder in (self.body.get("chat_template_kwargs"), self.body):
            if not isinstance(holder, dict):
                continue
            for name in _THINKING_FIELDS:
                switch = _switch(holder.get(name))
                if switch is not None:
                    return switch
        return None

    @property
    def beyond_tools(self) -> list[str]:
        """The fields, other than the tools and the thinking switch, that could change what a server does."""
        body = dict(self.body)
        arguments = body.get("chat_template_kwargs")
        if isinstance(arguments, dict) and arguments.keys() <= set(_THINKING_FIELDS):
            del body["chat_template_kwargs"]
        if body.get("tool_choice") in ("auto", {"type": "auto"}):
            del body["tool_choice"]
        usual = ("tools", *_THINKING_FIELDS, *_SCRIPTED_FIELDS)
        return [name for name, value in body.items() if name not in usual and value not in (None, [])]

    def with_tools(self, tools: list[Json]) -> "Request":
        """The same request with other tools, which are given as Chat Completions takes them."""
        if self.protocol in ("chat", "ollama"):
            return replace(self, body=self.body | {"tools": tools})
        return plain_request(tools, self.thinking)

    @property
    def choice(self) -> tuple[str, str | None]:
        """`auto`, `none`, `required`, or `named` with the name."""
        choice = self.body.get("tool_choice") or "auto"
        if isinstance(choice, dict):
            if name := function_of(choice).get("name"):
                return "named", str(name)
            choice = choice.get("type") if choice.get("type") in ("any", "none") else "auto"
        return "required" if choice == "any" else str(choice), None


def _switch(setting: object) -> bool | None:
    """One field's word on thinking: a flag, an effort, or an object that holds either."""
    if isinstance(setting, bool):
        return setting
    if isinstance(setting, str):
        return setting not in ("none", "disabled") if setting else None
    if isinstance(setting, dict):
        for name in ("enabled", "type", "effort"):
            if name in setting:
                return _switch(setting[name])
    return None


def plain_request(tools: list[Json], thinking: bool | None = None) -> Request:
    """A request that only offers tools and sets thinking, which is all that the spec's fixtures say of one."""
    body: Json = {"tools": tools}
    if thinking is not None:
        # Templates differ in which of the two names they read.
        body["chat_template_kwargs"] = {"enable_thinking": thinking, "thinking": thinking}
    return Request(body)


def function_of(tool: Json) -> Json:
    function: Json = tool["function"] if isinstance(tool.get("function"), dict) else tool
    schema = function.get("parameters", function.get("input_schema"))
    fields = {"name": function.get("name"), "description": function.get("description"), "parameters": schema}
    return {key: value for key, value in fields.items() if value is not None}


def is_request(value: Json) -> bool:
    return "messages" in value or ("model" in value and "input" in value) or value.keys() == {"tools"}


def read_request(
    body: Json, source: str = "request", line: int = 1, host: str | None = None, path: str = ""
) -> Request:
    key = "input" if "input" in body and "messages" not in body else "messages"
    entries, where = body.get(key, []), f"$.{key}"
    messages: list[Message] = []
    try:
        if key == "input":
            messages = list(_items([{"role": "user", "content": entries}] if isinstance(entries, str) else entries))
        else:
            for place, entry in enumerate(entries):
                messages += _entry(where := f"$.messages[{place}]", entry)
        protocol = "responses" if key == "input" else _protocol(body, path)
    except (AttributeError, TypeError, KeyError):
        raise InputError(f"{source}:{line}: {where} is not in the shape that any chat API takes. Mend it.") from None
    return Request(body, protocol, tuple(messages), source, line, host)


def _protocol(body: Json, path: str) -> str:
    for ending, protocol in (("/chat/completions", "chat"), ("/messages", "messages"), ("/api/chat", "ollama")):
        if path.endswith(ending):
            return protocol
    entries, tools = body.get("messages", []), body.get("tools")
    if _blocks(tools, "input_schema") or any(_blocks(entry.get("content"), "tool_use_id") for entry in entries):
        return "messages"
    calls = [call for entry in entries for call in entry.get("tool_calls") or ()]
    native = any("type" not in call and isinstance(call.get("function", {}).get("arguments"), dict) for call in calls)
    return "ollama" if native or body.keys() & {"options", "think", "keep_alive"} else "chat"


def _blocks(content: Any, key: str) -> list[Json]:
    return [block for block in content if isinstance(block, dict) and key in block] if isinstance(content, list) else []


def _message(path: str, role: str, said: Delta, reply_to: Any = None) -> Message:
    calls = []
    for call in said.calls:
        arguments = call.arguments if isinstance(call.arguments, str | None) else json_text(call.arguments)
        calls.append(Call(text_of(call.name), arguments, text_of(call.id) or None))
    return Message(path, role, text_of(said.content), text_of(said.reasoning), tuple(calls), text_of(reply_to) or None)


def _entry(path: str, entry: Json) -> Iterator[Message]:
    role, content = text_of(entry["role"]), entry.get("content")
    for result in (results := _blocks(content, "tool_use_id")):
        if result.get("type") == "tool_result":
            yield _message(path, "tool", Delta(result.get("content", "")), result["tool_use_id"])
    said = (
        read_blocks(entry["content"])
        if _blocks(content, "input")
        else read_message({"reasoning": entry.get("thinking")} | entry)
    )
    if said.content or said.calls or not results:
        yield _message(path, role, said, entry.get("tool_call_id"))


def _items(items: list[Json]) -> Iterator[Message]:
    """Responses spreads one turn of the model over several items."""
    turn: list[Json] = []
    for place, item in enumerate([*items, {}]):
        if item.get("type") in ("function_call", "reasoning") or item.get("role") == "assistant":
            turn.append(item)
            continue
        if turn:
            yield _message(f"$.input[{place - len(turn)}]", "assistant", read_items(turn))
            turn = []
        if item.get("type") == "function_call_output":
            yield _message(f"$.input[{place}]", "tool", Delta(item.get("output", "")), item.get("call_id"))
        elif "role" in item:
            yield _message(f"$.input[{place}]", text_of(item["role"]), Delta(item.get("content", "")))
