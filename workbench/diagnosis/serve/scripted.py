"""A real engine, whose model says the next line of a script in each turn."""

import asyncio
import json
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.identify import identify
from workbench.corpus.pasted import pasted_fixture
from workbench.corpus.script import Script, script_for
from workbench.corpus.strategies import strategies_named
from workbench.corpus.tokens import tokenize
from workbench.diagnosis.serve.answers import Answer, Asked, Stop
from workbench.engines.base import RawResponse
from workbench.errors import Blocked, InputError, Refused, ReplayError, Unsupported, WorkbenchError
from workbench.files import notify, read_text
from workbench.formats.models import Model
from workbench.formats.read import read
from workbench.formats.turn import opens_reasoning
from workbench.runs.live import LiveEngine
from workbench.wire.protocols import PATHS
from workbench.wire.request import Request, plain_request, read_request

_FIXTURE_ID = re.compile(r"[\w-]+/[\w.-]+--[\w.-]+")


@dataclass(frozen=True)
class Said:
    """Raw output for `wb.serve`, given as text where a string would name a file or a fixture.

    Args:
        text: What the model writes, markers included.
    """

    text: str


Say = str | Path | Said | Fixture


class Scripted:
    def __init__(
        self,
        live: LiveEngine,
        model: Model | None,
        says: Sequence[Say],
        strategy: str,
    ) -> None:
        if not says:
            raise InputError("The model has nothing to say. Give --say with a file of raw output or a fixture's id.")
        self._live, self._hub = live, live.engine.settings.hub
        self._lines = [_line(say) for say in says]
        [self._strategy] = strategies_named([strategy])
        if not live.engine.can_stream(self._strategy):
            raise InputError(f"{live.engine.name} never streams like --strategy {strategy}. Choose `token`.")
        self.model = model or next((line.model for line in self._lines if isinstance(line, Fixture)), None)
        self._said = 0
        self._thread = ThreadPoolExecutor(1, "engine")  # an engine serves one thread
        self._name = live.name
        if self.model:
            self._warm_up()

    def _warm_up(self) -> None:
        """An engine takes seconds to start, which a client's timeout may not allow."""
        try:
            scripts = [self._script(line, _usual_request(line)) for line in self._lines]
            self._live.engine.prepare(scripts)
            self._live.engine.replay(scripts[0], ())
        except (Blocked, Refused):
            pass  # that was our request, and a client's may fare better
        except (Unsupported, ReplayError) as error:
            notify(f"{self._name} may not be able to play this script: {error}")

    @property
    def unsaid(self) -> int:
        return len(self._lines) - self._said

    def url_of(self, asked: Asked) -> str:
        host = next(value for name, value in asked.headers if name.lower() == "host")
        return f"http://{host}{asked.path}"

    @asynccontextmanager
    async def answer(self, asked: Asked) -> AsyncIterator[Answer]:
        if asked.api is None:
            yield self._aside(asked)
            return
        loop = asyncio.get_running_loop()
        # Without a bound, so that a slow client never keeps the engine from the others. A script is short.
        parts: asyncio.Queue[RawResponse | bytes | None] = asyncio.Queue()
        turn = loop.run_in_executor(
            self._thread, self._turn, asked, lambda part: loop.call_soon_threadsafe(parts.put_nowait, part)
        )
        turn.add_done_callback(lambda _: parts.put_nowait(None))

        async def chunks() -> AsyncGenerator[bytes, None]:
            while isinstance(part := await parts.get(), bytes):
                yield part
            await turn

        try:
            response = await parts.get()
            if not isinstance(response, RawResponse):
                await turn  # which raises
                return
            yield Answer(response.status, [("Content-Type", response.content_type)], chunks())
        finally:
            turn.cancel()  # only one that still waits for the engine

    def _aside(self, asked: Asked) -> Answer:
        """Many clients ask for the models first. No parser has a part in that, so the answer is ours."""
        if (asked.method, asked.path) != ("GET", "/v1/models"):
            raise Stop(404, "unknown_path", f"Only these are served: POST {', '.join(PATHS.values())}.")
        names = [self.model.repo] if self.model else []
        models = [{"id": name, "object": "model", "created": 0, "owned_by": self._name} for name in names]

        async def chunks() -> AsyncGenerator[bytes, None]:
            yield json.dumps({"object": "list", "data": models}).encode()

        return Answer(200, [("Content-Type", "application/json")], chunks())

    def _turn(self, asked: Asked, emit: Callable[[RawResponse | bytes], object]) -> None:
        if not self.unsaid:
            message = f"The script ran out: the model has said all of its {self._said} turns. Give another --say."
            raise Stop(410, "script_ran_out", message)
        path = PATHS[str(asked.api)]
        try:
            script = self._script(self._lines[self._said], _request(asked.body, path))
            self._warn_of_thinking(script)
            response = self._live.engine.exchange(script, path, asked.body, self._strategy)
            if response.status < 400:  # or the model never spoke, and its line is still to come
                self._said += 1
            emit(response)
            for chunk in response.chunks:
                emit(chunk)
        except Blocked as error:
            raise Stop(422, "blocked_by_grammar", f"On {self._name} the model could not say this: {error}") from None
        except Refused as error:
            raise Stop(400, "refused", f"{self._name} refused the request: {error}") from None
        except (Unsupported, InputError) as error:
            raise Stop(422, "cannot_replay", f"This turn cannot be played on {self._name}: {error}") from None
        except WorkbenchError as error:
            raise Stop(424, "replay_failed", f"The workbench failed to drive {self._name}: {error}") from None

    def _warn_of_thinking(self, script: Script) -> None:
        """The engine would rightly take an answer for a thought, which looks like its fault."""
        raw = b"".join(token.data for token in script.tokens).decode(errors="replace")
        parse = read(raw, script.model, [], script.generation_prompt).parse
        if script.stop and parse.reasoning_content and not (parse.content or parse.tool_calls):
            notify(
                f"Turn {self._said + 1} is all reasoning, as the prompt opens a thought that it never closes. "
                "Close it in the text, or turn thinking off in the request."
            )

    def _script(self, line: Fixture | Said, request: Request) -> Script:
        if not self.model and not request.model:
            raise InputError("The request names no model. Give --model.")
        model = self.model or identify(str(request.model), self._hub)
        # The tools are the engine's to accept or refuse, and the script needs none.
        bare = plain_request([], request.thinking)
        if isinstance(line, Said):
            fixture = pasted_fixture(line.text, model, bare)
        else:
            raw = _fitted(line, model.generation_prompt(request.thinking))
            if raw == line.raw and line.model.repo == model.repo:
                fixture = replace(line, request=bare, stated_prompt=None)  # which keeps its own tokens
            else:
                fixture = pasted_fixture(raw, model, bare, truncated=line.truncated)
        return replace(script_for(fixture, tokenize(fixture, self._hub)), request=request)

    async def close(self) -> None:
        """Waits for the turn under way, as a warm engine goes back to its owner."""
        await asyncio.to_thread(self._thread.shutdown, cancel_futures=True)


def _line(say: Say) -> Fixture | Said:
    if isinstance(say, Fixture | Said):
        return say
    # Unlike Path.exists, this is simply false for text that could be no file's name.
    if not os.path.exists(say):  # noqa: PTH110
        if _FIXTURE_ID.fullmatch(str(say)):
            return load_fixtures(ids=[str(say)])[0]
        raise InputError(
            f"--say {str(say)[:80]!r} is neither a file nor a fixture's id. In Python, give raw text as wb.Said(text)."
        )
    text = read_text(Path(say))
    if not text.strip():
        raise InputError(f"{say}: the file is empty. Give the text that the model wrote, markers included.")
    return Said(text)


def _fitted(fixture: Fixture, prompt: str) -> str:
    """A fixture's output as the model would write it after this prompt, which may open a thought or not."""
    format = fixture.model.format
    was_open, is_open = opens_reasoning(fixture.generation_prompt, format), opens_reasoning(prompt, format)
    if was_open == is_open:
        return fixture.raw
    close = format.reasoning_close[0]
    return close + fixture.raw if is_open else fixture.raw.partition(close)[2] or fixture.raw


def _usual_request(line: Fixture | Said) -> Request:
    return plain_request(line.tools, line.thinking) if isinstance(line, Fixture) else plain_request([])


def _request(body: bytes, path: str) -> Request:
    """What we can read of it. One in no shape still goes to the engine, whose refusal the client should get."""
    try:
        value = json.loads(body)
        return read_request(value, path=path) if isinstance(value, dict) else plain_request([])
    except (ValueError, RecursionError, InputError):
        return plain_request([])
