"""One request, in the shape that another API takes.

Chat Completions is the middle: a request is first put in that shape, and from there in the one that is asked for.
Text, tools, calls, results and the fields that steer a call carry over. Pictures and sampling settings do not.
"""

from collections.abc import Sequence

from workbench.errors import Unsupported
from workbench.text import json_value
from workbench.trace import Call, Json
from workbench.wire.chat import text_of
from workbench.wire.request import Message, Request, function_of, read_request

QUESTION = "Please help me with this."
# Messages demands a limit, and one above the least budget for thinking.
_MAX_TOKENS, _THINKING_BUDGET = 16384, 16000


def body_for(request: Request, api: str) -> Json:
    """The body to send to an endpoint of `api`: as it was sent if that is its protocol. Do not change it in place.

    A request with no messages gets one plain question. Raises `Unsupported` if the API has no way to say it.
    """
    key = _key_of(request.protocol)
    if not request.body.get(key):
        question = Message(f"$.{key}[0]", "user", QUESTION)
        body = request.body | {key: [{"role": "user", "content": QUESTION}]}
        request = Request(body, request.protocol, (*request.messages, question))
    if api == request.protocol:
        return request.body
    return _without_empty({"model": request.model, "stream": request.body.get("stream")} | _written(request, api))


def entries_for(messages: Sequence[Message], api: str) -> list[Json]:
    """The messages as that API takes them."""
    entries: list[Json] = _written(Request({}, messages=tuple(messages)), api)[
        "input" if api == "responses" else "messages"
    ]
    return entries


def with_question(request: Request) -> Request:
    """A request with no messages gets the same plain question that every engine would add."""
    return request if request.messages else continued(request, [])


def continued(request: Request, messages: Sequence[Message]) -> Request:
    """The request with these messages after its own, which stay as they were sent."""
    api, key = request.protocol, _key_of(request.protocol)
    body = body_for(request, api)
    earlier = entries_for(request.messages, api) if isinstance(body[key], str) else body[key]
    return read_request(body | {key: [*earlier, *entries_for(messages, api)]}, protocol=api)


def _key_of(api: str) -> str:
    return "input" if api == "responses" else "messages"


def _written(request: Request, api: str) -> Json:
    return {"chat": _chat, "messages": _messages, "responses": _responses, "ollama": _ollama}[api](request)


def _without_empty(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None and value != []}


# What a request says, in whichever protocol.


def _history(request: Request) -> list[Message]:
    """The messages, with the instructions first where the protocol keeps them apart."""
    for key in ("system", "instructions"):
        if request.body.get(key):
            return [Message(f"$.{key}", "system", text_of(request.body[key])), *request.messages]
    return list(request.messages)


def _functions(request: Request) -> list[Json]:
    functions = []
    for tool in request.declarations():
        function = function_of(tool)
        if "name" in function:
            strict = tool.get("function", tool).get("strict")
            functions.append(function if strict is None else function | {"strict": strict})
    return functions


def _template_arguments(request: Request) -> Json | None:
    """No API's spec has them, but the local servers take them on every endpoint where they take them at all."""
    arguments: Json = request.body.get("chat_template_kwargs") or {}
    if request.thinking is not None and not arguments.keys() & {"enable_thinking", "thinking"}:
        arguments = arguments | {"enable_thinking": request.thinking, "thinking": request.thinking}
    return arguments or None


def _with_ids(history: list[Message]) -> list[Message]:
    """Ollama's calls and results need no ids. The other APIs demand them, so results answer the calls in order."""
    named: list[Message] = []
    waiting: list[str] = []
    for place, message in enumerate(history):
        calls = tuple(
            Call(call.name, call.arguments, call.id or f"call{place:03}{number:02}")
            for number, call in enumerate(message.calls)
        )
        reply_to = message.reply_to
        if calls:
            waiting = [str(call.id) for call in calls]
        elif reply_to in waiting:
            waiting.remove(reply_to)
        elif message.role == "tool" and reply_to is None and waiting:
            reply_to = waiting.pop(0)
        named.append(Message(message.path, message.role, message.text, message.reasoning, calls, reply_to))
    return named


def _object_of(call: Call, message: Message, api: str) -> Json:
    arguments = json_value(call.arguments or "{}")
    if not isinstance(arguments, dict):
        raise Unsupported(f"The {api} API takes a call's arguments as an object, and those at {message.path} are none.")
    return arguments


# The four shapes.


def _chat(request: Request) -> Json:
    messages = []
    for message in _with_ids(_history(request)):
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments or "{}"}}
            for call in message.calls
        ]
        # Servers differ in which of the two names they read.
        reasoning = dict.fromkeys(("reasoning_content", "reasoning"), message.reasoning or None)
        entry = {"role": message.role, "content": message.text, "tool_calls": calls, "tool_call_id": message.reply_to}
        messages.append(_without_empty(entry | reasoning))
    kind, name = request.choice
    choice = {"type": "function", "function": {"name": name}} if name else kind
    answer = request.answer_format
    if answer and answer["type"] == "json_schema":
        answer = {"type": "json_schema", "json_schema": {key: value for key, value in answer.items() if key != "type"}}
    return {
        "messages": messages,
        "tools": [{"type": "function", "function": function} for function in _functions(request)],
        "tool_choice": choice if request.body.get("tool_choice") else None,
        "parallel_tool_calls": request.parallel_calls,
        "response_format": answer,
        "stop": request.stops,
        "chat_template_kwargs": _template_arguments(request),
    }


def _messages(request: Request) -> Json:
    system = []
    turns: list[Json] = []
    for message in _with_ids(_history(request)):
        if message.role in ("system", "developer"):
            system.append(message.text)
            continue
        role = "assistant" if message.role == "assistant" else "user"
        if role == "user" and turns and turns[-1]["content"][-1]["type"] == "tool_result":
            turns[-1]["content"] += _blocks(message)  # all the results of one turn go in one message
        else:
            turns.append({"role": role, "content": _blocks(message)})
    tools = []
    for function in _functions(request):
        tool = {key: value for key, value in function.items() if key != "parameters"}
        tools.append(tool | {"input_schema": function.get("parameters") or {"type": "object", "properties": {}}})
    answer = request.answer_format
    schema = answer.get("schema", {"type": "object"}) if answer else None
    switches = {True: {"type": "enabled", "budget_tokens": _THINKING_BUDGET}, False: {"type": "disabled"}, None: None}
    return {
        "max_tokens": _MAX_TOKENS,
        "system": "\n\n".join(system) or None,
        "messages": turns,
        "tools": tools,
        "tool_choice": _messages_choice(request),
        "output_config": None if schema is None else {"format": {"type": "json_schema", "schema": schema}},
        "stop_sequences": request.stops,
        "thinking": switches[request.thinking],
        "chat_template_kwargs": _template_arguments(request),
    }


def _blocks(message: Message) -> list[Json]:
    if message.role == "tool":
        return [{"type": "tool_result", "tool_use_id": message.reply_to or "", "content": message.text}]
    blocks: list[Json] = []
    if message.reasoning:
        blocks.append({"type": "thinking", "thinking": message.reasoning, "signature": ""})
    if message.text or not message.calls:
        blocks.append({"type": "text", "text": message.text})
    for call in message.calls:
        arguments = _object_of(call, message, "messages")
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments})
    return blocks


def _messages_choice(request: Request) -> Json | None:
    kind, name = request.choice
    parallel = request.parallel_calls
    if not request.body.get("tool_choice") and parallel is None:
        return None
    choice: Json = {"type": {"named": "tool", "required": "any"}.get(kind, kind), "name": name}
    if parallel is not None and kind != "none":
        choice["disable_parallel_tool_use"] = not parallel
    return _without_empty(choice)


def _responses(request: Request) -> Json:
    items: list[Json] = []
    for place, message in enumerate(_with_ids(_history(request))):
        if message.role == "tool":
            items.append({"type": "function_call_output", "call_id": message.reply_to or "", "output": message.text})
            continue
        if message.reasoning:
            thought = {"type": "reasoning_text", "text": message.reasoning}
            items.append({"type": "reasoning", "id": f"rs_{place}", "summary": [], "content": [thought]})
        if message.text or not message.calls:
            items.append({"type": "message", "role": message.role, "content": message.text})
        for call in message.calls:
            arguments = call.arguments or "{}"
            items.append({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
    kind, name = request.choice
    choice = {"type": "function", "name": name} if name else kind
    answer = request.answer_format
    switches = {True: {"effort": "medium"}, False: {"effort": "none"}, None: None}
    # Responses makes a tool strict unless it says otherwise, and the other APIs do the opposite.
    lax = {"parameters": {"type": "object", "properties": {}}, "strict": False}
    return {
        "input": items,
        "tools": [{"type": "function"} | function | _missing(lax, function) for function in _functions(request)],
        "tool_choice": choice if request.body.get("tool_choice") else None,
        "parallel_tool_calls": request.parallel_calls,
        "text": {"format": answer} if answer else None,
        "reasoning": switches[request.thinking],
        "chat_template_kwargs": _template_arguments(request),
    }


def _missing(defaults: Json, given: Json) -> Json:
    return {key: value for key, value in defaults.items() if key not in given}


def _ollama(request: Request) -> Json:
    history = _with_ids(_history(request))
    names = {call.id: call.name for message in history for call in message.calls}
    messages = []
    for message in history:
        calls = [
            {"id": call.id, "function": {"name": call.name, "arguments": _object_of(call, message, "ollama")}}
            for call in message.calls
        ]
        entry = {
            "role": "system" if message.role == "developer" else message.role,
            "content": message.text,
            "thinking": message.reasoning or None,
            "tool_calls": calls,
            "tool_name": names.get(message.reply_to),
            "tool_call_id": message.reply_to,
        }
        messages.append(_without_empty(entry))
    answer, stops = request.answer_format, request.stops
    return {
        "messages": messages,
        "tools": [{"type": "function", "function": function} for function in _functions(request)],
        "format": answer.get("schema", "json") if answer else None,
        "options": {"stop": stops} if stops else None,
        "think": request.thinking,
    }


def unsayable(request: Request, api: str) -> list[str]:
    """The request's fields that `api` has no word for, and that `body_for` therefore leaves out."""
    lacking = {"responses": ("stop", "stop_sequences"), "ollama": ("tool_choice", "parallel_tool_calls")}
    if api == request.protocol:
        return []
    return [name for name in lacking.get(api, ()) if name in request.beyond_tools]
