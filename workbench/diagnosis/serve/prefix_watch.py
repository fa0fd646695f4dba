"""Whether each prompt that a client's turns give starts with the last one and its output."""

from collections import deque
from typing import NamedTuple

from workbench.corpus.pasted import pasted_fixture
from workbench.corpus.script import Script
from workbench.engines.base import Engine
from workbench.judge.prefix import NextTurn
from workbench.redact import Redactor
from workbench.runs.next_turn import PrefixExperiment
from workbench.runs.replay import replay_case
from workbench.trace import NONSTREAM

_MOST_TURNS = 8  # several clients may be talking at once


class _Played(NamedTuple):
    number: int
    script: Script
    prompt: str

    @property
    def output(self) -> str:
        return b"".join(token.data for token in self.script.tokens).decode(errors="replace")


class PrefixWatch:
    def __init__(self, engine: Engine, strategy: str) -> None:
        self._engine, self._strategy = engine, strategy
        self._played: deque[_Played] = deque(maxlen=_MOST_TURNS)

    def break_before(self, number: int, script: Script) -> str | None:
        """What to say of this turn's prompt, if it breaks the prefix. Raises as the engine does."""
        prompt = self._engine.prompt_before(script)
        earlier = [(NextTurn(it.prompt, it.output, prompt), it) for it in self._played if _continues(script, it.script)]
        self._played.append(_Played(number, script, prompt))
        turn, last = max(reversed(earlier), key=_nearness, default=(None, None))
        if turn is None or last is None or turn.kept == len(turn.output):
            return None
        fixture = pasted_fixture(last.output, script.model, last.script.request, truncated=last.script.stop is None)
        case = replay_case(self._engine, fixture, [self._strategy])
        then = script.request.messages[len(last.script.request.messages) + 1 :]
        if not (experiment := PrefixExperiment.on(self._engine, case, then)):
            return None
        parse = case.parses[self._strategy if last.script.request.is_streamed else NONSTREAM]
        faithful = experiment.through_engine(parse)
        prefix = experiment.prefix_of(turn, "replay" if faithful.kept > turn.kept else experiment.layer_of(faithful))
        words = f"prefix broken [{prefix.layer}] after turn {last.number}: {prefix.message(case.tokens)}"
        return Redactor(script.request.body).message(words if prefix.is_fault else f"note: {words}")


def _nearness(pair: tuple[NextTurn, _Played]) -> tuple[int, int]:
    """The latest turn of a conversation, and of two conversations alike the one that fits better."""
    turn, played = pair
    return len(played.script.request.messages), turn.kept - len(turn.output)


def _continues(script: Script, earlier: Script) -> bool:
    """By its first question, as the client may have changed any other part."""
    messages, before = script.request.messages, earlier.request.messages
    questions = (next((it.text for it in each if it.role == "user"), None) for each in (messages, before))
    return len(set(questions)) == 1 and [it.role for it in messages[len(before) :][:1]] == ["assistant"]
