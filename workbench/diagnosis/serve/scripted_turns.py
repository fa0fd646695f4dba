"""What the model is to say in a turn: from a `--say` to the script for one request."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.corpus.fixture import ENDING_UNKNOWN, Fixture
from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.pasted import pasted_fixture, with_ending, written_fixture
from workbench.corpus.render import message_to_write, read_messages
from workbench.corpus.script import Script, script_for
from workbench.corpus.tokens import tokenize
from workbench.errors import InputError
from workbench.files import read_text
from workbench.formats.models import Model
from workbench.models.templates import find_template
from workbench.parser.turn import opens_reasoning
from workbench.text import brief
from workbench.trace import Json
from workbench.wire.request import Message, Request, plain_request

_FIXTURE_ID = re.compile(r"[\w-]+/[\w.-]+--[\w.-]+")


@dataclass(frozen=True)
class Said:
    """Raw output for `wb.serve`, given as text where a string would name a file or a fixture.

    Args:
        text: What the model writes, markers included.
    """

    text: str


Answer = str | Path | Said | Fixture | Json  # the last is an assistant's message
Say = Answer | Callable[[Json], Answer]  # as the user gives it
ScriptedTurn = Said | Fixture | Message  # once it is read


def turn_of(say: Answer) -> ScriptedTurn:
    if isinstance(say, Fixture | Said):
        return say
    if isinstance(say, dict):
        [message] = read_messages([say | {"role": "assistant"}], "say")
        message_to_write(message)  # so that a fault shows before any client has come
        return message
    if not isinstance(say, str | Path):
        raise InputError(f"{brief(say, 80)} is no turn. Give a message, raw text, a file or a fixture.")
    # Unlike Path.exists, this is simply false for text that could be no file's name.
    if not os.path.exists(say):  # noqa: PTH110
        if _FIXTURE_ID.fullmatch(str(say)):
            return load_fixtures(ids=[str(say)])[0]
        raise InputError(
            f"--say {brief(str(say), 80)} is neither a file nor a fixture's id. In Python, use wb.Said(text)."
        )
    text = read_text(Path(say))
    if not text.strip():
        raise InputError(f"{say}: the file is empty. Give the text that the model wrote, markers included.")
    return Said(text)


def script_of(turn: ScriptedTurn, model: Model, request: Request, hub: Path | None) -> Script:
    # The tools are the engine's to accept or refuse, and the script needs none.
    bare = plain_request([], request.thinking)
    if isinstance(turn, Message):
        turn = written_fixture(message_to_write(turn), request, model, find_template(model, hub))
    if isinstance(turn, Said):
        fixture = pasted_fixture(turn.text, model, bare)
        if ENDING_UNKNOWN in fixture.tags:  # a script has one ending, and a stop token in the text gives the other
            fixture = with_ending(fixture, truncated=True)
    else:
        raw = _fitted(turn, model.generation_prompt(request.thinking))
        if raw == turn.raw and turn.model.repo == model.repo:
            fixture = replace(turn, request=bare, stated_prompt=None)  # which keeps its own tokens
        else:
            fixture = pasted_fixture(raw, model, bare, truncated=turn.truncated)
    return replace(script_for(fixture, tokenize(fixture, hub)), request=request)


def _fitted(fixture: Fixture, prompt: str) -> str:
    """A fixture's output as the model would write it after this prompt, which may open a thought or not."""
    format = fixture.model.format
    was_open, is_open = opens_reasoning(fixture.generation_prompt, format), opens_reasoning(prompt, format)
    if was_open == is_open:
        return fixture.raw
    close = format.reasoning_close[0]
    return close + fixture.raw if is_open else fixture.raw.partition(close)[2] or fixture.raw


def usual_request(turn: ScriptedTurn) -> Request:
    return plain_request(turn.tools, turn.thinking) if isinstance(turn, Fixture) else plain_request([])
