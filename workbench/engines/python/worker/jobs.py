"""The work that a host asks of a worker."""

import asyncio
import importlib
import time
from collections.abc import Callable, Mapping

from .driver import Driver, EngineApp
from .faults import BadFlags, CannotServe, Forbidden, caught, explain, is_ours, without_paths
from .library_caches import remember_templates
from .protocol import Chunk, Done, Job, Json, Recorded, Serving, TestJob
from .recording import Recording
from .regression import try_test
from .stubs import rewind_randomness

_PROMPT_END = 400  # tokens, which are mostly single bytes


class Jobs:
    def __init__(self, driver: Driver, send: Callable[[Mapping[str, object]], None]) -> None:
        self._driver, self._send = driver, send
        self._started: tuple[Serving, EngineApp] | None = None
        self._heard = time.monotonic()
        remember_templates()

    def do(self, job: Job | TestJob) -> Done:
        try:
            return {"config": self._do(job)}
        except Forbidden as forbidden:
            return {"blocked": forbidden.place}
        except CannotServe as reason:
            return {"unsupported": str(reason)}
        except Exception as error:
            return {"fault": explain(error)}

    def _do(self, job: Job | TestJob) -> Json:
        if job["kind"] == "test":
            return dict(try_test(job))
        if job["kind"] == "choose":
            return self._driver.own_choice(job["serving"])
        app = self._app(job["serving"])
        if job["kind"] == "replay" and app.cannot_parse:
            raise CannotServe(app.cannot_parse)
        if job["vocabulary"]:
            app.swap(job["vocabulary"])
        if job["kind"] == "exchange":
            self._record(app, Recording(job["asks"][0], job["stops"], self._pass_on, job["spellings"]))
            return {}
        return app.config | self._replay(app, job)

    def _app(self, serving: Serving) -> EngineApp:
        if self._started is None or self._started[0] != serving:
            self._started = None
            importlib.invalidate_caches()  # the host may have installed extras by now
            try:
                self._started = serving, self._driver.new_app(serving)
            except CannotServe:
                raise
            except Exception as error:
                if is_ours(error) and not isinstance(error, BadFlags):
                    raise
                raise CannotServe(f"the engine does not start as it was set up here: {explain(error)}") from None
        return self._started[1]

    def _replay(self, app: EngineApp, job: Job) -> Json:
        config = {}
        parser_files = self._driver.PARSER_FILES if job["inside"] else None
        for place, ask in enumerate(job["asks"]):
            spellings = job["spellings"] if place == 0 else ()
            recording = Recording(ask, job["stops"], self._beat, spellings, parser_files)
            rewind_randomness()  # not in an exchange, where a client would meet the same call id in every turn
            recorded = self._record(app, recording)
            if place == 0 and recorded["steps"]:
                ids = recording.prompt_ids
                recorded["prompt"] = app.decode(ids if job["kind"] == "prompt" else ids[-_PROMPT_END:])
            if recording.constrained:
                config["grammar"] = True
            self._send(recorded)
            if place == 0 and not recorded["steps"]:
                break
        return config

    def _record(self, app: EngineApp, recording: Recording) -> Recorded:
        app.recording = recording
        return asyncio.get_event_loop().run_until_complete(recording.record(app.asgi))

    def _beat(self, recording: Recording) -> None:
        """Tell the host that steps are passing, so that a slow response is not taken for a hang."""
        if time.monotonic() > self._heard + 1:
            self._heard = time.monotonic()
            self._send({})

    def _pass_on(self, recording: Recording) -> None:
        if not recording.sent:
            self._beat(recording)
        for data in recording.sent:
            text = without_paths(data.decode("latin-1")) if caught else data.decode("latin-1")
            self._send(Chunk(status=recording.status, content_type=recording.content_type, data=text))
