"""Fixtures from a training set: one for each turn of the assistant, as the model's template writes it."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from workbench.corpus.fixture import DATASET_FAULT, DATASET_TURN, Fixture
from workbench.corpus.logs import Log, json_lines, tools_in
from workbench.corpus.pasted import written_fixture
from workbench.corpus.render import message_to_write, read_messages, why_inexpressible
from workbench.errors import InputError, Refused
from workbench.formats.models import Model, Template
from workbench.models.official import official_prompt
from workbench.trace import Json
from workbench.wire.request import Message, Request, read_request
from workbench.wire.translate import entries_for

DATASET_FAULTS = {
    "marker": "hold or answer a text with one of the model's markers, which cannot be told from markup",
    "changed": "do not read back as they were once the template has written them, or call an unknown tool",
    "reasoning-lost": "lose their reasoning when the template writes the whole row, so training never sees it",
}


def read_conversations(path: Path, model: Model, template: Template, tools: list[Json] | None) -> Log:
    """`tools` are for rows that have none."""
    fixtures: list[Fixture] = []
    skipped: dict[int, str] = {}
    for line, row in json_lines(path, skipped, is_list_of_rows=True):
        try:
            turns = list(_turns(_conversation(row, line, model, tools), model, template))
        except InputError as error:
            skipped[line] = str(error)
            continue
        for number, fixture in enumerate(turns, 1):
            id = f"{fixture.family}/data--line-{line}-turn-{number}"
            fixtures.append(replace(fixture, id=id, path=Path(path.name), line=line))
    return Log.checked(path, fixtures, skipped)


def _conversation(row: Any, line: int, model: Model, tools: list[Json] | None) -> Request:
    """In the shape of Chat Completions, with ids, and with arguments as text."""
    match row:
        case {"messages": list(entries)} | {"prompt": list(entries), "completion": list()}:
            entries = entries if "messages" in row else [*entries, *row["completion"]]
        case _:
            raise InputError("it is no object with `messages`")
    messages = read_messages(entries, "the row", line)
    if not any(message.role == "assistant" for message in messages[1:]):
        raise InputError("the assistant answers nothing in it")
    body = {"messages": entries_for([_with_reasoning_apart(message, model) for message in messages], "chat")}
    if offered := tools_in(row["tools"]) if row.get("tools") not in (None, [], "", "[]") else tools:
        body["tools"] = offered
    elif any(message.calls for message in messages):
        raise InputError("it has calls and no tools. Give --tools")
    return read_request(body, protocol="chat")


def _with_reasoning_apart(message: Message, model: Model) -> Message:
    """Many sets keep it at the start of the content, between the model's markers or in <think>."""
    own = [(model.format.reasoning_open or "", closer) for closer in model.format.reasoning_close]
    for opener, closer in (*own, ("<think>", "</think>")):
        thought, found, text = message.text.lstrip().partition(closer.strip() or closer)
        if found and message.role == "assistant" and not message.reasoning and thought.startswith(opener.strip()):
            return replace(message, reasoning=thought.removeprefix(opener.strip()).strip(), text=text.lstrip("\n"))
    return message


def _turns(row: Request, model: Model, template: Template) -> Iterator[Fixture]:
    # Two turns may reason alike, so each gets its number.
    numbered = [replace(it, reasoning=it.reasoning and f"(thought {at})") for at, it in enumerate(row.messages)]
    try:
        whole = read_request(row.body | {"messages": entries_for(numbered, "chat")}, protocol="chat")
        training_text = official_prompt(model, template, whole, add_generation_prompt=False)
    except Refused as error:
        raise InputError(f"the template refuses it: {error}") from None
    turns = [place for place, message in enumerate(row.messages) if place and message.role == "assistant"]
    for last, place in pairwise([-1, *turns]):
        message = row.messages[place]
        written = message_to_write(message if model.thinking_prompt is not None else replace(message, reasoning=""))
        for to_write, call in zip(written["tool_calls"], message.calls, strict=True):
            to_write["id"] = call.id  # some templates write it, and Kimi's names the tool nowhere else
        # Instructions rightly name markers.
        answered = [it.text for it in row.messages[last + 1 : place] if it.role in ("user", "tool")]
        texts = json.dumps([written, answered], ensure_ascii=False)
        change = why_inexpressible(written, row.tools, model, template)
        fixture = written_fixture(written, Request(row.body, "chat", row.messages[:place]), model, template)
        faults = {
            "marker": model.marker_pattern.search(texts),
            "changed": change or fixture.is_malformed,
            "reasoning-lost": numbered[place].reasoning not in training_text,
        }
        body = fixture.request.body | row.body | {"messages": row.body["messages"][:place]}
        body = body if row.tools else {name: value for name, value in body.items() if name != "tools"}
        tags = (*fixture.tags, DATASET_TURN, *(DATASET_FAULT + name for name, found in faults.items() if found))
        request = Request(body, "chat", row.messages[:place])
        yield replace(fixture, request=request, tags=tags, notes=change or "A turn of a training set.")
