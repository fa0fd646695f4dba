"""A backend that is a real engine with a scripted model, which answers each request with the script's next turn."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from workbench.corpus.fixture import Fixture
from workbench.corpus.identify import identify
from workbench.corpus.script import Script
from workbench.corpus.strategies import strategies_named
from workbench.diagnosis.serve.backend import BackendResponse, ClientRequest, Stop
from workbench.diagnosis.serve.scripted_turns import Say, ScriptedTurn, script_of, turn_of, usual_request
from workbench.engines.base import RawResponse
from workbench.errors import Blocked, InputError, Refused, ReplayError, Unsupported, WorkbenchError
from workbench.files import notify
from workbench.formats.models import Model
from workbench.formats.read import read
from workbench.runs.live import LiveEngine
from workbench.wire.protocols import PATHS
from workbench.wire.request import Request, plain_request, read_request


class ScriptedBackend:
    def __init__(self, live: LiveEngine, model: Model | None, says: Sequence[Say], strategy: str) -> None:
        if not says:
            raise InputError("The model has no script. Give --say with a file of raw output or a fixture's id.")
        self._live, self._hub = live, live.engine.settings.hub
        self._turns = [turn_of(say) for say in says]
        [self._strategy] = strategies_named([strategy])
        if not live.engine.can_stream(self._strategy):
            raise InputError(f"{live.engine.name} never streams like --strategy {strategy}. Choose `token`.")
        self.model = model or next((turn.model for turn in self._turns if isinstance(turn, Fixture)), None)
        self._played = 0
        self._thread = ThreadPoolExecutor(1, "engine")  # an engine serves one thread
        self._name = live.name
        if self.model:
            self._warm_up()

    def _warm_up(self) -> None:
        """An engine takes seconds to start, which a client's timeout may not allow."""
        try:
            scripts = [self._script(turn, usual_request(turn)) for turn in self._turns]
            self._live.engine.prepare(scripts)
            self._live.engine.replay(scripts[0], ())
        except (Blocked, Refused):
            pass  # that was our request, and a client's may fare better
        except (Unsupported, ReplayError) as error:
            notify(f"{self._name} may not be able to play this script: {error}")

    def url_of(self, asked: ClientRequest) -> str:
        host = next(value for name, value in asked.headers if name.lower() == "host")
        return f"http://{host}{asked.path}"

    @asynccontextmanager
    async def answer(self, asked: ClientRequest) -> AsyncIterator[BackendResponse]:
        if asked.api is None:
            yield self._aside(asked)
            return
        loop = asyncio.get_running_loop()
        # Without a bound, so that a slow client never keeps the engine from the others. A script is short.
        parts: asyncio.Queue[RawResponse | bytes | None] = asyncio.Queue()
        turn = loop.run_in_executor(
            self._thread, self._play, asked, lambda part: loop.call_soon_threadsafe(parts.put_nowait, part)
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
            yield BackendResponse(response.status, [("Content-Type", response.content_type)], chunks())
        finally:
            turn.cancel()  # only one that still waits for the engine

    def _aside(self, asked: ClientRequest) -> BackendResponse:
        """Many clients ask for the models first. No parser has a part in that, so the answer is ours."""
        if (asked.method, asked.path) != ("GET", "/v1/models"):
            raise Stop(404, "unknown_path", f"Only these are served: POST {', '.join(PATHS.values())}.")
        names = [self.model.repo] if self.model else []
        models = [{"id": name, "object": "model", "created": 0, "owned_by": self._name} for name in names]

        async def chunks() -> AsyncGenerator[bytes, None]:
            yield json.dumps({"object": "list", "data": models}).encode()

        return BackendResponse(200, [("Content-Type", "application/json")], chunks())

    def _play(self, asked: ClientRequest, emit: Callable[[RawResponse | bytes], object]) -> None:
        if self._played == len(self._turns):
            message = f"The script ran out: the model has said all of its {self._played} turns. Give another --say."
            raise Stop(410, "script_ran_out", message)
        path = PATHS[str(asked.api)]
        try:
            script = self._script(self._turns[self._played], _request(asked.body, path))
            self._warn_of_thinking(script)
            response = self._live.engine.exchange(script, path, asked.body, self._strategy)
            if response.status < 400:  # or the model never spoke, and its turn is still to come
                self._played += 1
            emit(response)
            for chunk in response.chunks:
                emit(chunk)
        except Blocked as error:
            raise Stop(422, "blocked_by_grammar", f"On {self._name} the model could not write this: {error}") from None
        except Refused as error:
            raise Stop(400, "refused", str(error)) from None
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
                f"Turn {self._played + 1} is all reasoning, as it never closes what the prompt opened. "
                "Close it in the text, or turn thinking off in the request."
            )

    def _script(self, turn: ScriptedTurn, request: Request) -> Script:
        if not self.model and not request.model:
            raise InputError("The request names no model. Give --model.")
        model = self.model or identify(str(request.model), self._hub)
        return script_of(turn, model, request, self._hub)

    async def close(self) -> None:
        """Waits for the turn under way, as a warm engine goes back to its owner."""
        await asyncio.to_thread(self._thread.shutdown, cancel_futures=True)


def _request(body: bytes, path: str) -> Request:
    """What we can read of it. One in no shape still goes to the engine, whose refusal the client should get."""
    try:
        value = json.loads(body)
        return read_request(value, path=path) if isinstance(value, dict) else plain_request([])
    except (ValueError, RecursionError, InputError):
        return plain_request([])
