"""A request of any protocol, in one shape."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

from workbench.errors import InputError
from workbench.trace import Call, Json
from workbench.wire import bedrock, gemini, history
from workbench.wire.chat import text_of
from workbench.wire.history import Message as Message
from workbench.wire.protocols import protocol_at

_ENTRY_READERS = {"gemini": history.read_gemini_entry, "bedrock": history.read_bedrock_entry}
_LIMIT_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens", "num_predict", "n_predict", "maxTokens")
_MEDIA = ("image", "image_url", "input_image", "input_audio", "audio_url", "video_url", "input_file", "document")
_SERVER_TOOL = re.compile(r"\w+_\d{8}")  # the type of one in Messages, such as web_search_20250305
_SAMPLING_HOLDERS = ("options", "inferenceConfig", "generationConfig")
_THINKING_FIELDS = ("enable_thinking", "think", "thinking", "reasoning", "reasoning_effort")
_SETTINGS = (
    *("model", "tools", "tool_choice", "stop", "stop_sequences", "options", "stream_options", "include"),
    *("response_format", "format", "text", "output_format", "output_config", "structured_outputs"),
)
# A script decides what the model says and how it is streamed, so these fields have nothing left to change.
_SCRIPTED_FIELDS = (
    *("model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "max_output_tokens"),
    *("temperature", "top_p", "top_k", "min_p", "seed", "frequency_penalty", "presence_penalty"),
    *("top_logprobs", "user", "metadata", "store", "keep_alive"),
)


@dataclass(frozen=True, eq=False)
class Request:
    """What a client asked. Replay, doctor, probe and loop all read it through this one type."""

    body: Json  # as it was sent
    protocol: str = "chat"  # or messages, responses, ollama, gemini, bedrock
    messages: tuple[Message, ...] = ()
    source: str = "request"  # the file or paste, and the line in it
    line: int = 1
    host: str | None = None
    path: str = ""  # of its URL, if that is known

    def where(self, path: str) -> str:
        return f"{self.source}:{self.line} {path}"

    @property
    def model(self) -> str | None:
        # Gemini and Bedrock name it in the URL.
        in_url = re.search(r"/models?/([^/]+?)(?::\w*[gG]enerateContent|/converse(?:-stream)?)$", self.path)
        if in_url:
            return in_url[1]
        return text_of(self.body.get("model") or self.body.get("modelId")) or None

    @property
    def calls(self) -> list[Call]:
        """All those in its history."""
        return list(chain.from_iterable(message.calls for message in self.messages))

    @property
    def is_streamed(self) -> bool:
        """Ollama's own API streams unless it is told not to. Gemini and Bedrock say it in the URL."""
        return bool(self.body.get("stream", self.protocol == "ollama" or "stream" in self.path.rpartition("/")[2]))

    def _sampling(self, *names: str) -> Iterator[Any]:
        """The settings of these names, wherever an API keeps them."""
        for holder in (self.body, *(gemini.get(self.body, name) for name in _SAMPLING_HOLDERS)):
            if isinstance(holder, dict):
                yield from (gemini.get(holder, name) for name in names)

    @property
    def token_limit(self) -> int | None:
        limits = self._sampling(*_LIMIT_FIELDS, "maxOutputTokens")
        return next((limit for limit in limits if type(limit) is int and limit > 0), None)

    @property
    def stops(self) -> list[str]:
        """The texts at which the server is to end the output."""
        given = next(filter(None, self._sampling("stop", "stopSequences")), None)
        return [stop for stop in gemini.listed(given) if stop and isinstance(stop, str)]

    @property
    def parallel_calls(self) -> bool | None:
        """Whether several calls may come in one turn. None leaves it to the server."""
        choice = self.body.get("tool_choice")
        if isinstance(choice, dict) and "disable_parallel_tool_use" in choice:
            return not choice["disable_parallel_tool_use"]
        return self.body.get("parallel_tool_calls")

    @property
    def answer_format(self) -> Json | None:
        """The JSON that is demanded, as Responses says it: `{type: json_object}` or `{type: json_schema, schema}`."""
        match self.protocol, self.body:
            case "chat", {"response_format": {"type": "json_schema", "json_schema": dict(given)}}:
                given = {"type": "json_schema"} | given
            case "chat", {"response_format": {"type": kind}}:
                given = {"type": kind}
            case "responses", {"text": {"format": dict(format)}}:
                given = format
            case "messages", {"output_config": {"format": dict(format)}}:
                given = format
            case "ollama", {"format": "json"}:
                given = {"type": "json_object"}
            case "ollama", {"format": schema} if schema:
                given = {"type": "json_schema", "schema": schema}
            case _:
                return None
        if given.get("type") in (None, "text"):
            return None
        return {"name": "answer"} | given if given["type"] == "json_schema" else given

    @property
    def has_media(self) -> bool:
        """Whether a message holds more than text, such as a picture."""
        waiting = [self.body.get("messages"), self.body.get("input")]
        while waiting:
            value = waiting.pop()
            if isinstance(value, list):
                waiting += value
            elif isinstance(value, dict):
                if value.get("type") in _MEDIA or value.get("images"):
                    return True
                waiting += [value.get("content"), value.get("output")]
        return False

    @property
    def continues_stored(self) -> bool:
        """Whether the server holds a part of the history, which we cannot see."""
        if self.body.get("previous_response_id") or self.body.get("conversation"):
            return True
        items = history.blocks_with(self.body.get("input"), "id")
        return any(item.get("type") == "item_reference" or item.keys() == {"id"} for item in items)

    def hides_tools_in(self, prompt: str) -> bool:
        """Whether the model may call a tool, and that prompt names none."""
        return bool(self.functions) and self.choice[0] != "none" and not any(name in prompt for name in self.functions)

    @cached_property
    def functions(self) -> dict[str, Json]:
        """Each tool that has a name, as `{name, description, parameters}`."""
        found: dict[str, Json] = {}
        for function in map(function_of, self.declarations()):
            name = function.get("name")
            if not isinstance(name, str):
                continue
            if name in found and self.protocol == "responses" and found[name] != function:
                function = {"name": name}  # two namespaces have it, and its name does not tell which is meant
            found[name] = function
        return found

    def declarations(self) -> Iterator[Json]:
        """Each tool as it was sent, from wherever its API keeps it."""
        if self.protocol == "gemini":
            yield from gemini.declarations(self.body.get("tools"))
        elif self.protocol == "bedrock":
            yield from bedrock.declarations(self.body.get("toolConfig"))
        else:
            yield from _flattened(self.body.get("tools"))
            # Responses adds tools by items of its input, and some chat APIs by a message.
            for entry in history.blocks_with(self.body.get("input") or self.body.get("messages"), "tools"):
                if entry.get("type") != "mcp_list_tools":
                    yield from _flattened(entry["tools"])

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
        if not body.get("logprobs"):
            body.pop("logprobs", None)
        usual = ("tools", *_THINKING_FIELDS, *_SCRIPTED_FIELDS)
        return [name for name, value in body.items() if name not in usual and value not in (None, [])]

    def without_conversation(self) -> "Request":
        """With its tools and settings alone. A field that we do not know stays only if it holds no text."""
        body = {name: value for name, value in self.body.items() if _is_setting(name, value, _SETTINGS)}
        if isinstance(arguments := self.body.get("chat_template_kwargs"), dict):
            body["chat_template_kwargs"] = {name: it for name, it in arguments.items() if _is_setting(name, it, ())}
        return replace(self, body=body, messages=())

    @property
    def conversation(self) -> Json:
        """The fields that `without_conversation` drops or shortens."""
        kept = self.without_conversation().body
        return {name: value for name, value in self.body.items() if kept.get(name) != value}

    def with_tools(self, tools: list[Json]) -> "Request":
        """The same request with other tools, which are given as Chat Completions takes them."""
        if self.protocol in ("chat", "ollama"):
            return replace(self, body=self.body | {"tools": tools})
        return plain_request(tools, self.thinking)

    @property
    def choice(self) -> tuple[str, str | None]:
        """`auto`, `none`, `required`, or `named` with the name."""
        choice = self._choice_setting
        if isinstance(choice, dict):
            if name := function_of(choice).get("name"):
                return "named", str(name)
            allowed = choice.get("allowed_tools", choice)
            mode = allowed.get("mode") if isinstance(allowed, dict) else None
            choice = mode or choice.get("type")
            if str(choice).lower() not in ("any", "none", "required"):
                return "auto", None
        word = str(choice).lower()  # Cohere and Gemini write capitals
        return "required" if word == "any" else word, None

    @property
    def allowed_names(self) -> list[str] | None:
        """The tools to which the choice narrows the calls, if it does."""
        choice = self._choice_setting
        if not isinstance(choice, dict):
            return None
        if self.protocol == "gemini":
            return [str(name) for name in gemini.listed(gemini.get(choice, "allowedFunctionNames"))] or None
        allowed = choice.get("allowed_tools", choice)
        if not isinstance(allowed, dict) or not isinstance(allowed.get("tools"), list):
            return None
        functions = [function_of(tool) for tool in _flattened(allowed["tools"])]
        return [str(function["name"]) for function in functions if "name" in function]

    @property
    def _choice_setting(self) -> Any:
        config = gemini.get(self.body, "toolConfig")
        if not isinstance(config, dict):
            return self.body.get("tool_choice") or "auto"
        choice = config.get("toolChoice")
        if isinstance(choice, dict) and choice:  # Bedrock's, which has one key
            return choice.get("tool") or next(iter(choice))
        return gemini.get(config, "functionCallingConfig") or "auto"


def _is_setting(name: str, value: object, known: tuple[str, ...]) -> bool:
    return name in (*known, *_THINKING_FIELDS) or not isinstance(value, str | list | dict)


def _flattened(tools: Any) -> Iterator[Json]:
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict) and tool.get("type") == "namespace":
            yield from _flattened(tool.get("tools"))
        elif isinstance(tool, dict):
            yield tool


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
    nested = tool.get("function") or tool.get("custom")
    function: Json = nested if isinstance(nested, dict) else tool
    schema = function.get("parameters", function.get("input_schema"))
    fields = {"name": function.get("name"), "description": function.get("description"), "parameters": schema}
    return {key: value for key, value in fields.items() if value is not None}


def is_request(value: Json) -> bool:
    if "messages" in value or value.keys() == {"tools"}:
        return True
    if "input" in value:
        items = value["input"]
        is_for_embeddings = isinstance(items, list) and bool(items) and all(isinstance(item, str) for item in items)
        return ("model" in value or "previous_response_id" in value) and not is_for_embeddings
    return bool(history.blocks_with(gemini.listed(value.get("contents")), "parts"))


def read_request(
    body: Json,
    source: str = "request",
    line: int = 1,
    host: str | None = None,
    path: str = "",
    protocol: str | None = None,
) -> Request:
    """Without its `protocol` or the `path` of its URL, the protocol is a guess from the body's shape."""
    key = next((key for key in ("messages", "input", "contents") if key in body), "messages")
    entries, where = body.get(key, []), f"$.{key}"
    messages: list[Message] = []
    try:
        protocol = _protocol(body, key, protocol or protocol_at(path))
        if protocol == "responses":
            items = [{"role": "user", "content": entries}] if isinstance(entries, str) else entries
            messages = list(history.read_input(items))
        else:
            read = _ENTRY_READERS.get(protocol, history.read_entry)
            for place, entry in enumerate(gemini.listed(entries) if protocol == "gemini" else entries):
                where = f"$.{key}[{place}]"
                messages += read(where, entry)
    except (AttributeError, TypeError, KeyError):
        raise InputError(f"{source}:{line}: {where} is not in the shape that any chat API takes. Mend it.") from None
    return Request(body, protocol, tuple(messages), source, line, host, path)


def _protocol(body: Json, key: str, told: str | None) -> str:
    if key != "messages":
        return {"input": "responses", "contents": "gemini"}[key]
    return told if told and told != "responses" else _guessed_protocol(body)


def _guessed_protocol(body: Json) -> str:
    """Which of the APIs that take `messages` a body of this shape is for."""
    entries, tools = history.blocks_with(body.get("messages"), "role"), body.get("tools")
    blocks: list[Json] = []
    calls: list[Json] = []
    for entry in entries:
        if isinstance(entry.get("content"), list):
            blocks += [block for block in entry["content"] if isinstance(block, dict)]
        calls += history.blocks_with(entry.get("tool_calls"), "function")
    if body.keys() & {"toolConfig", "inferenceConfig", "modelId"}:
        return "bedrock"
    if any(block.keys() & {"toolUse", "toolResult"} for block in blocks):
        return "bedrock"
    if history.blocks_with(tools, "input_schema") or "anthropic_version" in body:
        return "messages"
    if any(_SERVER_TOOL.fullmatch(str(tool["type"])) for tool in history.blocks_with(tools, "type")):
        return "messages"
    if any(block.get("type") in ("tool_use", "tool_result") for block in blocks):
        return "messages"
    is_for_claude = "max_tokens" in body and ("system" in body or str(body.get("model")).startswith("claude"))
    if is_for_claude and not calls and not history.blocks_with(tools, "function"):
        return "messages"
    if body.keys() & {"options", "think", "keep_alive"} or history.blocks_with(entries, "tool_name"):
        return "ollama"
    if any("type" not in call and isinstance(call["function"].get("arguments"), dict) for call in calls):
        return "ollama"
    return "chat"
