"""A request as the model's own chat template writes it, given what that template expects."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import Literal, get_args

from msgspec.structs import replace

from workbench.errors import Refused
from workbench.formats.models import Model, Template
from workbench.formats.past_turn import History
from workbench.formats.sandbox import TemplateRefused, render_template
from workbench.models.templates import find_template
from workbench.trace import Json
from workbench.wire.chat import text_of
from workbench.wire.request import Request
from workbench.wire.translate import body_for

# How the template gets each `content`. Engines differ in that.
Form = Literal["as it expects", "as sent", "in parts"]
template_of = cache(find_template)


def own_template(model: Model, hub: Path | None) -> Template | None:
    template = template_of(model, hub)
    return template if template and template.official else None


def official_prompt(
    model: Model, template: Template, request: Request, form: Form = "as it expects", **own: object
) -> str:
    """Raises `Refused` if the template does. `own` are further variables for it."""
    if own:
        arguments = request.body.get("chat_template_kwargs") or {}
        request = Request(request.body | {"chat_template_kwargs": arguments | own}, request.protocol, request.messages)
    try:
        return _rendered(model, model.history, template, request, form)
    except TemplateRefused as error:
        raise Refused(str(error)) from None


def as_engines_render(model: Model, template: Template, request: Request) -> Iterator[str | TemplateRefused]:
    """The prompt or the refusal, for each form in which an engine may hand the request to the template."""
    for form, as_text in product(get_args(Form), (False, True)):
        try:
            yield _rendered(model, replace(model.history, arguments_as_text=as_text), template, request, form)
        except TemplateRefused as error:
            yield error


def _rendered(model: Model, history: History, template: Template, request: Request, form: Form) -> str:
    body = body_for(request, "chat")
    history = history if form == "as it expects" else replace(history, needs_reasoning=False)
    variables: Json = {"bos_token": model.bos or "", "eos_token": model.stops[0], "add_generation_prompt": True}
    if request.thinking is not None:
        variables |= dict.fromkeys(("enable_thinking", "thinking"), request.thinking)
        variables |= history.thinking_on if request.thinking else history.thinking_off
    if body.get("reasoning_effort") not in (None, "none"):
        variables["reasoning_effort"] = body["reasoning_effort"]
    if isinstance(body.get("chat_template_kwargs"), dict):
        variables |= body["chat_template_kwargs"]
    variables["messages"] = [_message(sent, history) for sent in body["messages"]]
    if form != "as it expects" and history.reasoning_keys:
        for message, sent in zip(variables["messages"], body["messages"], strict=True):
            in_parts = [{"type": "text", "text": text_of(sent.get("content"))}]
            message["content"] = in_parts if form == "in parts" else sent.get("content")
    variables["tools"] = body.get("tools") or None
    return render_template(template.text, variables, history.dialect)


def _message(sent: Json, history: History) -> Json:
    message = {name: value for name, value in sent.items() if name not in ("reasoning", "reasoning_content")}
    content = sent.get("content")
    reasoning = text_of(sent.get("reasoning_content") or sent.get("reasoning"))
    is_text = not isinstance(content, list) or all(isinstance(part, dict) and "text" in part for part in content)
    if is_text:  # which every template takes as a string, and only some as a list
        message["content"] = text_of(content)
    if sent.get("role") != "assistant":
        return message
    if not message["content"] and history.no_text == "null":
        message["content"] = None
    if history.reasoning_keys and (reasoning or history.needs_reasoning):
        message |= dict.fromkeys(history.reasoning_keys, reasoning)
    elif reasoning and is_text:
        message["content"] = [{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": text_of(content)}]
    if message.pop("tool_calls", None):
        message["tool_calls"] = [_call(call, history) for call in sent["tool_calls"]]
    return message


def _call(call: Json, history: History) -> Json:
    function = dict(call.get("function") or {})
    if isinstance(function.get("arguments"), str) and not history.arguments_as_text:
        with suppress(ValueError):
            function["arguments"] = json.loads(function["arguments"] or "{}")
    return call | {"function": function}
