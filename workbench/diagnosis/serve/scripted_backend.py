"""A backend that is a real engine with a scripted model, which answers each request with the script's next turn."""

import asyncio
import copy
import json
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import asynccontextmanager, suppress

from workbench.corpus.fixture import Fixture
from workbench.corpus.identify import identify
from workbench.corpus.script import Script
from workbench.corpus.strategies import strategies_named
from workbench.diagnosis.serve.backend import BackendResponse, ClientRequest, Stop
from workbench.diagnosis.serve.prefix_watch import PrefixWatch
from workbench.diagnosis.serve.scripted_turns import Said, Say, ScriptedTurn, script_of, turn_of, usual_request
from workbench.engines.base import RawResponse, spoken
from workbench.errors import Blocked, InputError, Refused, ReplayError, Unsupported, WorkbenchError
from workbench.files import notify
from workbench.formats.models import Model
from workbench.formats.read import read
from workbench.runs.live import LiveEngine
from workbench.text import counted, printable
from workbench.wire.protocols import PATHS
from workbench.wire.request import Message, Request, plain_request, read_request

_SIDE_ANSWER = Message("", "assistant", "Done.")


class ScriptedBackend:
    def __init__(
        self, live: LiveEngine, model: Model | None, says: Sequence[Say], strategy: str, show: Callable[[str], None]
    ) -> None:
        if not says:
            raise InputError("The model has no script. Give --say with a file of raw output or a fixture's id.")
        self._live, self._hub = live, live.engine.settings.hub
        self._turns = [say if callable(say) else turn_of(say) for say in says]
        [self._strategy] = strategies_named([strategy])
        if not live.engine.can_stream(self._strategy):
            raise InputError(f"{live.engine.name} never streams like --strategy {strategy}. Choose `token`.")
        self.model = model or next((turn.model for turn in self._turns if isinstance(turn, Fixture)), None)
        self._played, self._has_had_tools = 0, False
        self._why_not_played = ""  # the turn that is still to come
        self._failure: str | None = None  # of a turn's function, which no later success makes good
        self.prefix_breaks: list[str] = []
        self._watch, self._show = PrefixWatch(live.engine, self._strategy), show
        self._thread = ThreadPoolExecutor(1, "engine")  # an engine serves one thread
        self._watched: deque[Future[None]] = deque(maxlen=1)  # the last check of the prefix
        self._name = live.name
        if self.model:
            self._warm_up()

    def _warm_up(self) -> None:
        """An engine takes seconds to start, which a client's timeout may not allow."""
        try:
            known = [turn for turn in self._turns if not callable(turn)] or [_SIDE_ANSWER]
            scripts = [self._script(turn, usual_request(turn)) for turn in known]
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
        try:
            self._exchange(PATHS[str(asked.api)], asked.body, emit)
        except Stop as stop:
            self._why_not_played = f"Turn {self._played + 1} was refused: {stop}"
            raise

    def _exchange(self, path: str, body: bytes, emit: Callable[[RawResponse | bytes], object]) -> None:
        try:
            request = _request(body, path)
            turn = self._next_turn(request)
            script = turn or self._script(_SIDE_ANSWER, request)
            response = self._live.engine.exchange(script, path, body, self._strategy)
            if response.status >= 400:  # so the model never spoke, and its turn is still to come
                self._why_not_played = f"Turn {self._played + 1} was refused: {self._name} answered {response.status}"
            elif turn is None:
                self._why_not_played = self._why_not_played or "A request that offered no tools used no turn"
            else:
                self._played, self._why_not_played = self._played + 1, ""
                self._has_had_tools |= bool(request.functions)
                self._watched.append(self._thread.submit(self._say_break, self._played, script))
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

    def _next_turn(self, request: Request) -> Script | None:
        """None for a request on the side, such as an agent makes for a title. It offers no tools, and is no turn."""
        if not (request.functions or request.calls) and self._has_had_tools:
            return None
        if self._played == len(self._turns):
            message = f"The script ran out: the model has said all of its {self._played} turns. Give another --say."
            raise Stop(410, "script_ran_out", message)
        turn = self._turns[self._played]
        if callable(turn):
            try:
                answer = turn(copy.deepcopy(request.body))
            except Exception as error:  # the user's own code, such as a test's assertion
                if not request.functions and not request.calls and not isinstance(error, AssertionError):
                    return None
                self._failure = f"The function of turn {self._played + 1} raised {error!r}."
                raise InputError(f"its function raised {error!r}") from None
            turn = turn_of(Said(answer) if isinstance(answer, str) else answer)
        script = self._script(turn, request)
        raw = b"".join(token.data for token in spoken(script)).decode(errors="replace")
        parse = read(raw, script.model, [], script.generation_prompt).parse
        if script.stop and parse.reasoning_content and not (parse.content or parse.tool_calls):
            # The engine would rightly take an answer for a thought, which looks like its fault.
            notify(
                f"Turn {self._played + 1} is all reasoning, as it never closes what the prompt opened. "
                "Close it in the text, or turn thinking off in the request."
            )
        return None if parse.tool_calls and not request.functions and request.messages else script

    def _say_break(self, number: int, script: Script) -> None:
        with suppress(WorkbenchError, OSError):  # the client has had its answer
            if words := self._watch.break_before(number, script):
                self.prefix_breaks += [] if words.startswith("note") else [words]
                self._show(printable(f"  {words}"))

    def unsaid(self) -> str | None:
        if self._failure or self._played == len(self._turns):
            return self._failure
        why = self._why_not_played or "The client did not ask for more"
        return f"The model said {self._played} of its {counted(len(self._turns), 'turn')}. {why.rstrip('.')}."

    def _script(self, turn: ScriptedTurn, request: Request) -> Script:
        if not self.model and not request.model:
            raise InputError("The request names no model. Give --model.")
        model = self.model or identify(str(request.model), self._hub)
        return script_of(turn, model, request, self._hub)

    async def close(self) -> None:
        """Waits for the turn under way, as a warm engine goes back to its owner."""
        await asyncio.to_thread(wait, self._watched)
        await asyncio.to_thread(self._thread.shutdown, cancel_futures=True)


def _request(body: bytes, path: str) -> Request:
    """What we can read of it. One in no shape still goes to the engine, whose refusal the client should get."""
    try:
        value = json.loads(body)
        return read_request(value, path=path) if isinstance(value, dict) else plain_request([])
    except (ValueError, RecursionError, InputError):
        return plain_request([])
