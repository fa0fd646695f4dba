"""Live requests that isolate a fault in an OpenAI-compatible route."""

import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from email.utils import mktime_tz, parsedate_tz
from itertools import product
from pathlib import Path
from time import sleep

import httpx

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.doctor import diagnose, examine
from workbench.diagnosis.endpoint import Endpoint
from workbench.diagnosis.exchange import Exchange
from workbench.diagnosis.next_turn import assistant_message
from workbench.diagnosis.probe import plans
from workbench.diagnosis.probe.conclusions import ProbeResult, ProbeRow, conclude
from workbench.diagnosis.probe.plans import ProbeTrial
from workbench.diagnosis.reading.sources import Sources
from workbench.diagnosis.symptoms import Symptom
from workbench.errors import InputError, WorkbenchError
from workbench.files import check_writable, notify
from workbench.judge.compare import arguments_or_text, call_names, same_json
from workbench.redact import Redactor
from workbench.runs.progress import progress_bar
from workbench.text import brief
from workbench.trace import Json, Parse
from workbench.wire.request import Request

GIVE_UP_AFTER = 4  # unanswered requests in a row, on one route
LONGEST_WAIT = 60  # seconds, for a route that sends Retry-After
_BARRED = (401, 402, 403)  # the key or the credit is gone, and no later request would fare better
_UNANSWERED = {"connection-failed", "rate-limited", "server-error", "stream-cut"}


@dataclass
class _Route:
    endpoint: Endpoint
    model: str
    sent: int = 0
    redactor: Redactor = field(default_factory=Redactor)  # for the diagnosis
    wait: float = 0  # seconds before the next request
    left: str | None = None  # why it gets no more requests
    silences: int = 0  # unanswered requests in a row
    called: list[str] = field(default_factory=list)  # by the request as given
    follow_up: list[Json] = field(default_factory=list)  # the last sound `single` call, and its reply

    @property
    def name(self) -> str:
        return f"{self.model} at {str(self.endpoint.url).removesuffix('/chat/completions')}"


def probe(
    base_url: str | Sequence[str],
    model: str | Sequence[str] = (),
    request: object = None,
    key_env: str | Sequence[str] = (),
    repeat: int | None = None,
    max_requests: int = 60,
    timeout: float = 120,
    out: Path | str = "probes",
) -> ProbeResult:
    """Send live requests that isolate a fault: a short suite on each route, or one request with one change at a time.

    Args:
        base_url: Such as `https://HOST/v1`. Several make several routes.
        model: One for all routes, or one for each. By default, the request's.
        request: A Chat Completions request, in any form that `doctor` reads.
        key_env: The environment variable that holds the key, for each route in turn. No key serves two routes.
        repeat: How often to send each trial. By default 5 for a request, and 1 for the suite.
        max_requests: Refuse to start if more would be sent.
        timeout: Seconds for one answer.
        out: The folder under which the exchanges are saved.
    """
    given = None if request is None else _only_request(request)
    models = _listed(model) or ([given.model] if given and given.model else [])
    routes = _routes(_listed(base_url), models, _listed(key_env), timeout)
    if given:
        plan = [(trial, routes[0]) for trial in plans.variations(given)]
        plan += [(ProbeTrial(f"route {place}", given.body), route) for place, route in enumerate(routes[1:], 2)]
    else:
        plan = [(trial, route) for route, trial in product(routes, plans.suite())]
    if repeat is None:
        repeat = 5 if given else 1
    total = len(plan) * repeat
    if not 0 < total <= max_requests:
        step = "Change --repeat or raise --max-requests."
        raise InputError(f"The probe would send {total} requests, and must send 1 to {max_requests}. {step}")
    check_writable(Path(out))
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=out))
    notify(f"Sending at most {total} requests to {' and '.join(route.name for route in routes)}. Captures: {folder}")
    rows = [ProbeRow(trial.name, route.name) for trial, route in plan]
    captures: list[Capture] = []
    surprises: list[Symptom] = []
    with progress_bar("probe", total) as advance:
        # Round by round, so that a bad minute at the provider does not fall on one trial alone.
        for (trial, route), row in list(zip(plan, rows, strict=True)) * repeat:
            body = None if route.left else _body(trial, route, given)
            if body:
                name = f"{len(captures) + 1:03}-{re.sub(r'[^a-z0-9]+', '-', trial.name.lower())}.txt"
                captures.append(_exchange(route, body, folder / name))
                surprises += _count(captures[-1], trial, route, row)
            advance()
    conclusion = conclude(rows, is_suite=given is None)
    if len(captures) < total:
        reasons = [f"{route.name} was left when {route.left}" for route in routes if route.left]
        reason = "; ".join(reasons) or "those that they depend on failed"
        conclusion += f" {total - len(captures)} requests were not sent, as {reason}."
    return ProbeResult(
        tuple(rows), conclusion, folder, diagnose(captures, surprises, [route.redactor for route in routes])
    )


def _listed(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _only_request(source: object) -> Request:
    given = Sources.of(source)
    captures = given.captures()
    requests = {capture.request for capture in captures} | {capture.next_request for capture in captures}
    request, *others = requests - {None} or {None}
    if not request or others or request.protocol != "chat" or not request.messages:
        raise InputError(f"{captures[0].source}: a probe needs exactly one Chat Completions request. Give only that.")
    # A key inside the request must not reach another route. A short one with no digit is a placeholder: `lm-studio`.
    keys = [key for key in given.redactor().found if len(key) >= 16 or re.search(r"\d", key)]
    return Redactor(request.body, keys=keys).value(request)


def _routes(urls: list[str], models: list[str], key_envs: list[str], timeout: float) -> list[_Route]:
    if not urls or len(models) not in (1, len(urls)) or len(key_envs) > len(urls):
        raise InputError("Give one --model, or one for each --base-url, and at most one --key-env for each.")
    key_envs += [""] * (len(urls) - len(key_envs))
    models *= len(urls) // len(models)
    return [_Route(Endpoint(url, key, timeout), model) for url, model, key in zip(urls, models, key_envs, strict=True)]


def _body(trial: ProbeTrial, route: _Route, given: Request | None) -> Json | None:
    """None if the trial goes on from a call that did not come."""
    body = trial.body
    if trial.role == "fewer tools" and given:
        body = plans.with_fewer_tools(given, route.called)
    elif trial.role == "follow-up turn":
        if not route.follow_up:
            return None
        body = body | {"messages": body["messages"] + route.follow_up}
    return body | {"model": route.model}


def _exchange(route: _Route, body: Json, path: Path) -> Capture:
    if route.wait:
        notify(f"Waiting {route.wait:.0f} s, as {route.name} asks.")
        sleep(route.wait)
    exchange = route.endpoint(body)
    exchange.save(path)
    route.redactor.take_over(exchange.redactor())
    route.sent += 1
    if route.sent == 1:
        _check_reachable(exchange, path)
    route.wait = _seconds_asked(exchange.retry_after)
    if exchange.status in _BARRED:
        route.left = f"it answered {exchange.status}"
    elif route.wait > LONGEST_WAIT:
        route.left = f"it asks for a wait of {route.wait:.0f} s"
    return exchange.capture(str(path))


def _check_reachable(exchange: Exchange, path: Path) -> None:
    url, status = exchange.url, exchange.status or 0
    if isinstance(exchange.failure, httpx.ConnectError | httpx.ConnectTimeout):
        raise WorkbenchError(f"Cannot reach {url} ({exchange.failure}). Check the base URL.")
    step = "Check the base URL, the model and --key-env."
    if 300 <= status < 400:
        raise InputError(f"{url} answered {status}, a redirect, which is not followed; see {path}. {step}")
    if status == 402:
        raise InputError(f"{url} answered 402; see {path}. Add credit to the account.")
    if status in (*_BARRED, 404):
        raise InputError(f"{url} answered {status}; see {path}. {step}")


def _seconds_asked(retry_after: str | None) -> float:
    """The header gives seconds or a date."""
    if not retry_after:
        return 0
    if re.fullmatch(r"\d{1,12}(\.\d+)?", retry_after.strip()):
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return max(mktime_tz(date) - time.time(), 0) if date else 0


def _count(capture: Capture, trial: ProbeTrial, route: _Route, row: ProbeRow) -> list[Symptom]:
    """Enter an answer in its row. Returns what is wrong with it that only we, who asked, can know."""
    parse, symptoms = examine(capture)
    codes = {symptom.code for symptom in symptoms if symptom.is_error}
    surprises = [] if codes else [replace(symptom, capture=capture) for symptom in _surprises(trial, parse)]
    codes |= {symptom.code for symptom in surprises if symptom.is_error}
    row.codes.update(sorted(codes))
    # A stream that breaks off after it began is a fault of the route like any other.
    has_output = bool(parse.content or parse.reasoning_content or parse.tool_calls)
    if capture.status in _BARRED or (codes and codes <= _UNANSWERED and not has_output):
        row.unanswered += 1
        route.silences += 1
        if route.silences >= GIVE_UP_AFTER:
            route.left = route.left or f"{GIVE_UP_AFTER} requests in a row got no answer"
        return []
    route.silences = 0
    row.answered += 1
    if codes:
        row.failed += 1
    if parse.tool_calls:
        row.with_calls += 1
    if trial.role == "as given" and not route.called:
        route.called = call_names(parse)
    if trial.role == "single" and not codes:
        reply = {"role": "tool", "tool_call_id": parse.tool_calls[0].id, "content": plans.TOOL_RESULT}
        route.follow_up = [assistant_message(capture, parse), reply]
    return surprises


def _surprises(trial: ProbeTrial, parse: Parse) -> list[Symptom]:
    if trial.wanted is None:
        return []
    wanted = [list(call) for call in trial.wanted]
    got = [[call.name, arguments_or_text(call)] for call in parse.tool_calls]
    if not wanted and not got and not (parse.content or "").strip():
        return [Symptom("answer-unexpected", None, "The answer is empty")]
    if same_json(wanted, got) or same_json(wanted, got[::-1]):
        return []
    # A model may choose to make its calls one turn at a time.
    is_start = bool(got) and same_json(wanted[: len(got)], got)
    seen = f"The prompt asks for {brief(wanted)}, and the calls are {brief(got)}"
    return [Symptom("answer-unexpected", None, seen, "warning" if is_start else "error")]
