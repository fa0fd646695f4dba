"""Fixtures from a log of raw outputs, as an evaluation or a training run writes one."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from workbench.corpus.fixture import LOGGED, Fixture
from workbench.corpus.identify import identify
from workbench.corpus.own_tools import read_tools
from workbench.corpus.pasted import implied_tools, pasted_fixture
from workbench.errors import InputError
from workbench.files import notify, read_bytes
from workbench.formats.models import Model
from workbench.formats.read import read
from workbench.redact import mask
from workbench.text import counted
from workbench.trace import Json
from workbench.wire.request import Request, plain_request, read_request

_OTHER_NAMES = ("completion", "generated_text", "raw_output", "response", "text")
# `tool_calls` is not among them, as it may hide a cut.
_WAS_CUT = {"length": True, "max_tokens": True, "stop": False, "eos": False, "end_turn": False}
_TIME = re.compile(rb"^\[[\d :.-]{19,}\] ")  # which SGLang puts before each line
_SHORTENED = re.compile(r".{1024}\.\.\..{1024}", re.DOTALL)
_PARSED = "this is a message that a parser has already read, and not the raw output"
_MOST_NAMED, _MOST_SAMPLED = 20, 200  # lines


@dataclass(frozen=True)
class Log:
    fixtures: list[Fixture]
    skipped: dict[int, str]  # why, by the number of the line

    @classmethod
    def checked(cls, path: Path, fixtures: list[Fixture], skipped: dict[int, str]) -> "Log":
        """Name the lines that were skipped, and raise if all were."""
        skipped = dict(sorted(skipped.items()))
        if not fixtures:
            why = next((f":{line}: {why.rstrip('.')}" for line, why in skipped.items()), ": it holds no output")
            raise InputError(mask(f"{path}{why}. No line of the file can be replayed."))
        for line, why in list(skipped.items())[:_MOST_NAMED]:
            notify(mask(f"{path}:{line}: skipped: {why}"))
        return cls(fixtures, skipped)

    @property
    def gaps(self) -> str | None:
        lines = ", ".join(map(str, list(self.skipped)[:_MOST_NAMED])) + (", …" * (len(self.skipped) > _MOST_NAMED))
        return f"It lacks {counted(len(self.skipped), 'bad line')} of the file: {lines}." if self.skipped else None


@dataclass(frozen=True)
class _Entry:
    line: int
    name: str
    output: str
    model: Model
    request: Request  # it has no `tools` where the log does not say
    prompt: str | None
    truncated: bool | None


def read_log(path: Path, model: Model | None, tools: list[Json] | None, hub: Path | None) -> Log:
    """`model` stands in place of those that the log names, and `tools` are for lines that have none."""
    named = cache(lambda name: model or identify(name, hub))
    entries: list[_Entry] = []
    skipped: dict[int, str] = {}
    for line, value in json_lines(path, skipped):
        try:
            outputs = enumerate(_outputs_in(value), 1)
            entries += [_entry(line, place, fields, named, model is not None) for place, fields in outputs]
        except InputError as error:
            skipped[line] = str(error)
    fixtures = []
    for entry in _completed(entries, tools):
        try:
            fixture = pasted_fixture(entry.output, entry.model, entry.request, None, entry.truncated)
        except InputError as error:
            skipped[entry.line] = str(error)
        else:
            id, tags = f"{fixture.family}/log--{entry.name}", (*fixture.tags, LOGGED)
            fixtures.append(replace(fixture, id=id, tags=tags, path=Path(path.name), line=entry.line))
    return Log.checked(path, fixtures, skipped)


def json_lines(path: Path, skipped: dict[int, str], is_list_of_rows: bool = False) -> Iterator[tuple[int, Any]]:
    """Each line's number and value. A file that is one JSON value is one line, or else a list of rows."""
    data = read_bytes(path).removeprefix(b"\xef\xbb\xbf")
    with suppress(ValueError, RecursionError):
        value = json.loads(data)
        yield from enumerate(value if is_list_of_rows and isinstance(value, list) else [value], 1)
        return
    for line, text in enumerate(data.split(b"\n"), 1):
        try:
            yield from [(line, json.loads(_TIME.sub(b"", text)))] if text.strip() else ()
        except (ValueError, RecursionError) as error:
            why = getattr(error, "msg", "it is not UTF-8, or is nested too deeply")
            skipped[line] = f"not valid JSON ({why.removesuffix(' at').removesuffix(' starting')})"


def _outputs_in(value: Any) -> Iterator[Json]:
    """The fields of each output of a line, in our names."""
    match value:
        case str():
            yield {"output": value}
        case {"output": str()}:
            yield value
        case {"output": _}:
            raise InputError("its `output` is not a string")
        case [_, *_]:
            for item in value:
                yield from _outputs_in(item)
        case {"response": {"body": dict(body)}}:  # vllm run-batch
            yield from _outputs_in(body)
        case {"out": dict(out), "obj": dict(asked)}:  # SGLang's --log-requests
            if _SHORTENED.fullmatch(str(out.get("text"))):
                raise InputError("SGLang has shortened this output. Log with --log-requests-level 3")
            yield from _outputs_in({"prompt": asked.get("text")} | out)
        case {"event": str(event)} if event.startswith("request.received"):
            return
        case {"outputs": list(parts)} | {"choices": [dict(), *_] as parts} | {"generated_texts": list(parts)}:
            for fields in _outputs_in(parts):
                yield {"model": value.get("model_id")} | value | fields
        case {"completion": [{"content": output} as message, *later]}:  # trl's, for a conversation
            if message.get("tool_calls") or later:
                raise InputError(_PARSED)
            yield from _outputs_in(value | {"completion": output})
        case {"meta_info": {"finish_reason": {"type": reason}}}:  # SGLang's /generate
            yield from _outputs_in(value | {"meta_info": None, "finish_reason": reason})
        case dict() if name := next((name for name in _OTHER_NAMES if isinstance(value.get(name), str)), None):
            yield value | {"output": value[name]}
        case {"message": dict()}:
            raise InputError(_PARSED)
        case _:
            raise InputError("it is neither a string nor an object with the text as `output`")


def _entry(line: int, place: int, fields: Json, named: Callable[[str | None], Model], has_model: bool) -> _Entry:
    body, reason, prompt = fields.get("request") or {}, fields.get("finish_reason"), fields.get("prompt")
    if not isinstance(body, dict):
        raise InputError("its `request` is not an object")
    if reason in ("abort", "error"):
        raise InputError(f"the server broke this output off, with the finish reason {reason}")
    if "tools" in body:
        body = body | {"tools": _shared(json.dumps(body["tools"]))}
    request = read_request(body, "its request", line)
    if fields.get("tools") and not request.functions:
        request = request.with_tools(tools_in(fields["tools"]))
    model = request.model or fields.get("model")
    if not has_model and not isinstance(model, str):
        raise InputError("it does not name its model. Give --model")
    model = named(None if has_model else model)
    prompt = prompt if isinstance(prompt, str) else None
    name = f"line-{line}" if place == 1 else f"line-{line}-{place}"
    return _Entry(line, name, fields["output"], model, request, prompt, _WAS_CUT.get(str(reason)))


# Most lines have the same tools, and one copy of them will do.
_shared = lru_cache(maxsize=256)(json.loads)


def tools_in(value: object) -> list[Json]:
    """A list of tools, or its JSON text."""
    return _tools_of(value if isinstance(value, str) else json.dumps(value))


@lru_cache(maxsize=256)
def _tools_of(text: str) -> list[Json]:
    try:
        return read_tools({"tools": json.loads(text)})
    except ValueError:
        raise InputError("its `tools` are not JSON") from None


def _completed(entries: Sequence[_Entry], tools: list[Json] | None) -> Iterator[_Entry]:
    """With the thinking switch and the tools that a line without a whole request leaves out."""
    usual = cache(lambda model: _usual_thinking([entry for entry in entries if entry.model is model]))
    entries = [entry if "messages" in entry.request.body else _with_thinking(entry, usual) for entry in entries]
    # A whole request without tools offered none, unless the user says otherwise.
    says_none = {"tools", "messages", "input"} if tools is None else set()
    lacking = {it.name for it in entries if not (it.request.functions or it.request.body.keys() & says_none)}
    if lacking and tools is None:
        notify(f"The log has no tools for {counted(len(lacking), 'output')}, so its calls imply them. See --tools.")
        own = {entry.name: _implied_tools(entry) for entry in entries if entry.name in lacking}
        shared = {tool["function"]["name"]: tool for found in own.values() for tool in found}
    for entry in entries:
        if entry.name in lacking:
            offered = tools or own[entry.name] or list(shared.values())
            entry = replace(entry, request=entry.request.with_tools(offered))
        yield entry


def _implied_tools(entry: _Entry) -> list[Json]:
    return implied_tools(entry.output, entry.model, entry.request.thinking)


def _with_thinking(entry: _Entry, usual: Callable[[Model], bool | None]) -> _Entry:
    if entry.request.thinking is not None:
        return entry
    prompts = {flag: entry.model.generation_prompt(flag) for flag in (None, True, False)}
    shown = [flag for flag, prompt in prompts.items() if prompt and (entry.prompt or "").endswith(prompt)]
    thinking = max(shown, key=lambda flag: len(prompts[flag])) if shown else usual(entry.model)
    switch = {name: value for name, value in plain_request([], thinking).body.items() if name != "tools"}
    return replace(entry, request=replace(entry.request, body=entry.request.body | switch))


def _usual_thinking(entries: Sequence[_Entry]) -> bool | None:
    """The model's default, unless far more of the log keeps to its format with thinking set the other way."""
    model, sample = entries[0].model, entries[:: len(entries) // _MOST_SAMPLED + 1]

    def off_format(thinking: bool | None) -> int:
        return sum(bool(read(entry.output, model, [], model.generation_prompt(thinking)).problem) for entry in sample)

    other = not model.thinks
    if off_format(None) - off_format(other) <= len(sample) // 4:
        return None
    notify(f"The outputs of {model.repo} read as if thinking was {'on' if other else 'off'}, and are replayed so.")
    return other
