"""The playground's boxes that nobody has set follow its output, so that a paste is not judged by another's settings."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from workbench.corpus.off_format import problem_in
from workbench.corpus.pasted import implied_tools
from workbench.errors import InputError
from workbench.formats.finder import call_writers, marker_owners
from workbench.formats.models import Model, find_model
from workbench.formats.read import without_stop
from workbench.views.form import THINKING, Form, fixture_of, request_of
from workbench.views.html import pretty

PRESETS = frozenset({"model", "thinking", "tools", "truncated", "expected"})
_MOST_NAMED = 3


class _Misfit(NamedTuple):
    """Of an output to some settings. The least is the best."""

    lacks_a_sound_call: bool
    foreign_markers: int
    has_unmarked_thought: bool  # which would pass any text as sound
    is_off_format: bool
    reaches_no_name: bool
    markers_in_text: int
    unread: int  # characters after the first problem
    cannot_think: bool  # though the output has a thought, which the model's parsers would then leak


class Guess(NamedTuple):
    form: Form
    is_off_format: bool
    remark: str


def guess(form: Form, model: Model, presets: Collection[str]) -> Guess:
    """The form whose `presets` read its output best. Where others read it as well, what is in the boxes stays."""
    writers, owners = call_writers(form.raw), marker_owners(form.raw)
    markers = {marker for owner in owners for marker in owner.markers if marker in form.raw}
    misfits: dict[tuple[Form, Model], _Misfit] = {}
    for each in _models(form, [model, *writers, *owners], presets):
        for candidate in _forms(form if each is model else replace(form, model=each.repo), each, presets):
            with suppress(InputError):  # if no candidate can be read, the replay says which box is wrong
                misfits[candidate, each] = _misfit(candidate, each, markers, writers)
    best, writer = min(misfits, key=misfits.__getitem__, default=(form, model))
    misfit = misfits.get((best, writer))
    if (best.model, best.tools) != (form.model, form.tools):  # it is another output, and no edit of the last one
        best = replace(best, truncated=best.truncated and "truncated" not in presets)
        best = replace(best, expected="" if "expected" in presets else best.expected)
    is_off_format = bool(misfit and misfit.is_off_format)
    remarks = [f"Read as the output of {best.model}, with thinking {best.thinking}."]
    alike = dict.fromkeys(each.repo for (_, each), other in misfits.items() if other == misfit and each is not writer)
    if alike:
        remarks.append(f"It fits others too, such as {', '.join(list(alike)[:_MOST_NAMED])}.")
    if "tools" in presets and best.tools == _implied_tools(best, writer):
        remarks.append("The tools were inferred from its calls.")
    elif "tools" in presets and is_off_format:
        remarks.append("No tools could be inferred from it, so check them.")
    return Guess(best, is_off_format, " ".join([*remarks, "Change any box that is wrong."]))


def _models(form: Form, likely: list[Model], presets: Collection[str]) -> list[Model]:
    if "model" not in presets:
        return likely[:1]
    name = None if "tools" in presets else request_of(replace(form, thinking="default")).model
    if name and (named := find_model(name)):
        return [named.original]  # a request may be a stranger's, so its name is never loaded as a path
    return list(dict.fromkeys(likely))


def _forms(form: Form, model: Model, presets: Collection[str]) -> Iterator[Form]:
    words = [form.thinking]
    if "thinking" in presets:
        has_thought = _marks_a_thought(form.raw, model)
        words = list(dict.fromkeys([form.thinking, "on", "off", "default"]))
        words.sort(key=lambda word: (model.thinks if word == "default" else THINKING[word]) != has_thought)
    for candidate in (replace(form, thinking=word) for word in words):
        yield candidate
        if "tools" in presets and (tools := _implied_tools(candidate, model)):
            yield replace(candidate, tools=tools)


def _implied_tools(form: Form, model: Model) -> str | None:
    tools = implied_tools(without_stop(form.raw, model), model, THINKING[form.thinking])
    return pretty(tools) if tools else None


def _marks_a_thought(raw: str, model: Model) -> bool:
    marks = [model.format.reasoning_open, *model.format.reasoning_close]
    return model.format.harmony or any(mark.strip() in raw for mark in marks if mark)


def _misfit(form: Form, model: Model, markers: set[str], writers: list[Model]) -> _Misfit:
    fixture = fixture_of(replace(form, expected=""), model)
    reading = fixture.read()
    problem, parse = problem_in(fixture, reading), reading.parse
    is_off_format = bool(problem) and not reading.ambiguous
    return _Misfit(
        lacks_a_sound_call=is_off_format or not (parse.tool_calls and fixture.request.functions),
        foreign_markers=len(markers.difference(model.markers)),
        has_unmarked_thought=bool(parse.reasoning_content) and not _marks_a_thought(form.raw, model),
        is_off_format=is_off_format,
        reaches_no_name=not parse.tool_calls and model.original not in writers,
        markers_in_text=sum(marker in f"{parse.content} {parse.reasoning_content}" for marker in markers),
        unread=len(fixture.raw) - problem.at if problem else 0,
        cannot_think=bool(parse.reasoning_content) and model.thinking_prompt is None and not model.thinks,
    )
