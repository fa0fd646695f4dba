"""The raw output that would spell a message, as the model's own chat template writes it."""

import json
import re
import time
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, ClassVar, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from workbench.corpus.templates import find_template
from workbench.errors import InputError, WorkbenchError
from workbench.formats.history import history_of
from workbench.formats.models import Model, Template
from workbench.formats.read import read
from workbench.formats.reading import Reading
from workbench.formats.values import SURROGATE
from workbench.trace import Json

_QUESTION = "Please go on with the task (7f3a)."  # found again in the rendered text, so it must be like no other
_THINKING_FLAGS = ("enable_thinking", "thinking", "preserve_thinking")


class Inexpressible(InputError):
    """The format or its template cannot say this message, for the reason given."""


@dataclass(frozen=True)
class Rendered:
    raw: str
    generation_prompt: str
    thinking: bool | None  # the request's flag; None for a model that cannot think
    rewritten: bool  # whether it differs from the past turn that the template wrote


def render(message: Json, tools: list[Json], model: Model, template: Template | None = None) -> Rendered:
    """Write `{content, reasoning_content, tool_calls: [{name, arguments}]}`, with thinking on if it has reasoning.

    The template defaults to the official one. It may lose part of the message: `express` checks that it does not.
    """
    if message["reasoning_content"] and model.thinking_prompt is None:
        raise Inexpressible("the model does not reason")
    thinking = None if model.thinking_prompt is None else bool(message["reasoning_content"])
    flags = {} if thinking is None else dict.fromkeys(_THINKING_FLAGS, thinking)
    conversation = _fill(template or _official(model), model, tools, [_past_turn(message, model)], **flags)
    prompt, turn = model.generation_prompt(thinking), conversation.partition(_QUESTION)[2]
    # A prompt that turns thinking off may add an empty thought, which a past turn does not keep.
    starts = [start for start in (prompt, model.generation_prompt(True)) if prompt.startswith(start) and start in turn]
    if not starts:
        raise Inexpressible(f"the template does not write a past turn that starts with {prompt!r}")
    turn = turn.partition(starts[0])[2]
    turn = next((turn.rpartition(stop)[0] for stop in model.stops if turn.rstrip().endswith(stop)), turn)
    raw = re.sub(*rewrite, turn) if (rewrite := history_of(model).rewrite) else turn
    return Rendered(raw, prompt, thinking, raw != turn)


def prompt_of(tools: list[Json], model: Model, template: Template) -> str:
    """The prompt for one question, where the request says nothing of thinking."""
    return _fill(template, model, tools, [], add_generation_prompt=True)


def _fill(template: Template, model: Model, tools: list[Json], turns: list[Json], **flags: bool) -> str:
    compiled = _compile(template.text)
    try:
        return compiled.render(
            messages=[{"role": "user", "content": _QUESTION}, *turns],
            tools=tools or None,
            bos_token=model.bos or "",
            eos_token=model.stops[0],
            **{"add_generation_prompt": False} | flags,
        )
    except Exception as error:  # a template is a program, and can raise anything
        raise Inexpressible(f"the template refuses it ({error})") from None


def express(
    message: Json, tools: list[Json], model: Model, template: Template | None = None
) -> tuple[Rendered, Reading]:
    """Render a message and read it back. Raises `Inexpressible` unless the output says it, and nothing else."""
    rendered = render(message, tools, model, template)
    reading = read(rendered.raw, model, tools, rendered.generation_prompt)
    if stop := next((stop for stop in model.stops if stop in rendered.raw), None):
        raise Inexpressible(f"the output would stop at {stop}")
    if SURROGATE.search(rendered.raw):
        raise Inexpressible("it holds half of a surrogate pair, which is not text")
    if reading.problem:
        raise Inexpressible(f"the output is off format or ambiguous: {reading.problem[1]}")
    parse, wanted = reading.parse, message["tool_calls"]
    if len(parse.tool_calls) != len(wanted):
        raise Inexpressible(f"the template writes {len(parse.tool_calls)} of its {len(wanted)} calls")
    for field, got in (("content", parse.content), ("reasoning_content", parse.reasoning_content)):
        if got != (message[field] or None):
            raise Inexpressible(f"the template {'changes' if got else 'has no place for'} its {field}")
    for call, want in zip(parse.tool_calls, wanted, strict=True):
        got_text, wanted_text = (
            json.dumps(it, sort_keys=True) for it in (json.loads(call.arguments or ""), want["arguments"])
        )
        if (call.name, got_text) != (want["name"], wanted_text):
            raise Inexpressible(f"the template writes the call to {want['name']} so that it reads as another")
    return rendered, reading


def why_inexpressible(message: Json, tools: list[Json], model: Model, template: Template | None = None) -> str | None:
    try:
        express(message, tools, model, template)
    except Inexpressible as error:
        return str(error)
    return None


def _past_turn(message: Json, model: Model) -> Json:
    history, content = history_of(model), message["content"] or ""
    turn: Json = {"role": "assistant", "content": content}
    if (reasoning := message["reasoning_content"]) and history.reasoning_as_block:
        turn["content"] = [{"type": "thinking", "thinking": reasoning}, {"type": "text", "text": content}]
    elif reasoning:
        turn |= {"reasoning_content": reasoning, "thinking": reasoning}
    for number, call in enumerate(message["tool_calls"]):
        arguments = _tojson(call["arguments"]) if history.arguments_as_text else call["arguments"]
        id = history.call_id.format(name=call["name"], number=number)
        function = {"name": call["name"], "arguments": arguments}
        turn.setdefault("tool_calls", []).append({"id": id, "type": "function", "function": function})
    return turn


@cache
def _official(model: Model) -> Template:
    if (template := find_template(model)) is None:
        raise WorkbenchError(f"No chat template for {model.repo} is at hand. Give one from a hub folder.")
    return template


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks text for training, and writes nothing itself."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@lru_cache(maxsize=64)
def _compile(text: str) -> jinja2.Template:
    """With the settings and helpers that templates are written for, which are those of transformers."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _tojson
    environment.globals.update({"raise_exception": _refuse, "strftime_now": time.strftime})
    try:
        return environment.from_string(text)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"Line {error.lineno} of the chat template is not valid Jinja ({error}). Mend it.") from None
