"""Live requests that isolate a fault in an OpenAI-compatible route."""

import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import httpx

from workbench.diagnosis.capture import Capture
from workbench.diagnosis.doctor import diagnose, examine
from workbench.diagnosis.endpoint import Endpoint
from workbench.diagnosis.next_turn import assistant_message
from workbench.diagnosis.paste.sources import read_captures, read_texts
from workbench.diagnosis.probe import plans
from workbench.diagnosis.probe.conclusions import Probe, Row, conclude
from workbench.diagnosis.probe.plans import Trial
from workbench.diagnosis.symptoms import Symptom
from workbench.errors import InputError, WorkbenchError
from workbench.files import check_writable, notify
from workbench.judge.compare import arguments_or_text, brief, call_names, same_json
from workbench.runs.progress import progress_bar
from workbench.trace import Json, Parse
from workbench.wire.keys import find_keys, mask
from workbench.wire.request import Request

GIVE_UP_AFTER = 4  # unanswered requests in a row, on one route
_UNANSWERED = {"rate-limited", "server-error", "stream-cut"}


@dataclass
class _Route:
    endpoint: Endpoint
    model: str
    sent: int = 0
    keys: list[str] = field(default_factory=list)  # to be masked in the diagnosis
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
) -> Probe:
    """Run the suite on each route, or vary `request`, which is anything that `doctor` reads.

    Models and key variables go with the base URLs in order. One model serves all routes; a key never does.
    """
    given = None if request is None else _only_request(request)
    models = _listed(model) or ([given.model] if given and given.model else [])
    routes = _routes(_listed(base_url), models, _listed(key_env), timeout)
    if given:
        plan = [(trial, routes[0]) for trial in plans.variations(given)]
        plan += [(Trial(f"route {place}", given.body), route) for place, route in enumerate(routes[1:], 2)]
    else:
        plan = [(trial, route) for route in routes for trial in plans.suite()]
    repeat = (5 if given else 1) if repeat is None else repeat
    if not 0 < (total := len(plan) * repeat) <= max_requests:
        step = "Change --repeat or raise --max-requests."
        raise InputError(f"The probe would send {total} requests, and must send 1 to {max_requests}. {step}")
    check_writable(Path(out))
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=out))
    notify(f"Sending at most {total} requests to {' and '.join(route.name for route in routes)}. Captures: {folder}")
    rows = [Row(trial.name, route.name) for trial, route in plan]
    captures: list[Capture] = []
    surprises: list[Symptom] = []
    with progress_bar("probe", total) as advance:
        # Round by round, so that a bad minute at the provider does not fall on one trial alone.
        for (trial, route), row in list(zip(plan, rows, strict=True)) * repeat:
            if route.silences < GIVE_UP_AFTER and (body := _body(trial, route, given)):
                name = f"{len(captures) + 1:03}-{re.sub(r'[^a-z0-9]+', '-', trial.name.lower())}.txt"
                captures.append(_exchange(route, body, folder / name))
                surprises += _count(captures[-1], trial, route, row)
            advance()
    conclusion = conclude(rows, is_suite=given is None)
    if len(captures) < total:
        conclusion += f" {total - len(captures)} requests were not sent, as those that they depend on failed."
    keys = [key for route in routes for key in route.keys]
    return Probe(tuple(rows), conclusion, folder, diagnose(captures, surprises, keys))


def _listed(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _only_request(source: object) -> Request:
    texts = read_texts(source)
    # A key inside the request must not reach another route. One without a digit is a placeholder, such as `lm-studio`.
    keys = [key for key in find_keys(text for _, text in texts) if re.search(r"\d", key)]
    captures = read_captures([(name, mask(text, keys)) for name, text in texts])
    requests = {request for capture in captures for request in (capture.request, capture.next_request) if request}
    if len(requests) != 1 or (request := requests.pop()).protocol != "chat" or not request.messages:
        raise InputError(f"{captures[0].source}: a probe needs exactly one Chat Completions request. Give only that.")
    return request


def _routes(urls: list[str], models: list[str], key_envs: list[str], timeout: float) -> list[_Route]:
    if not urls or len(models) not in (1, len(urls)) or len(key_envs) > len(urls):
        raise InputError("Give one --model, or one for each --base-url, and at most one --key-env for each.")
    key_envs += [""] * (len(urls) - len(key_envs))
    models *= len(urls) // len(models)
    return [_Route(Endpoint(url, key, timeout), model) for url, model, key in zip(urls, models, key_envs, strict=True)]


def _body(trial: Trial, route: _Route, given: Request | None) -> Json | None:
    body = plans.with_fewer_tools(given, route.called) if given and trial.name == plans.FEWER_TOOLS else trial.body
    if trial.name.startswith(plans.FOLLOW_UP):
        if not route.follow_up:
            return None
        body = body | {"messages": body["messages"] + route.follow_up}
    return body | {"model": route.model}


def _exchange(route: _Route, body: Json, path: Path) -> Capture:
    url = route.endpoint.url
    exchange = route.endpoint(body)
    exchange.save(path)
    capture = exchange.capture(str(path))
    route.keys += exchange.all_keys()
    route.sent += 1
    if route.sent == 1 and isinstance(exchange.failure, httpx.ConnectError | httpx.ConnectTimeout):
        raise WorkbenchError(f"Cannot reach {url} ({exchange.failure}). Check the base URL.")
    if route.sent == 1 and (status := capture.status or 0) in (401, 402, 403, 404, *range(300, 400)):
        cause = ", a redirect, which is not followed" * (status < 400)
        raise InputError(f"{url} answered {status}{cause}; see {path}. Check the base URL, the model and --key-env.")
    return capture


def _count(capture: Capture, trial: Trial, route: _Route, row: Row) -> list[Symptom]:
    """Enter an answer in its row. Returns what is wrong with it that only we, who asked, can know."""
    parse, findings = examine(capture)
    codes = {found.code for found in findings if found.severity == "error"}
    surprises = [] if codes else [replace(symptom, capture=capture) for symptom in _surprises(trial, parse)]
    codes |= {found.code for found in surprises if found.severity == "error"}
    row.codes.update(sorted(codes))
    # A stream that breaks off after it began is a fault of the route like any other.
    if codes and codes <= _UNANSWERED and not (parse.content or parse.reasoning_content or parse.tool_calls):
        row.unanswered += 1
        route.silences += 1
        return []
    route.silences = 0
    row.answered += 1
    row.failed += bool(codes)
    row.with_calls += bool(parse.tool_calls)
    if trial.name == plans.AS_GIVEN and not route.called:
        route.called = call_names(parse)
    if trial.name.startswith("single") and not codes:
        reply = {"role": "tool", "tool_call_id": parse.tool_calls[0].id, "content": plans.TOOL_RESULT}
        route.follow_up = [assistant_message(capture, parse), reply]
    return surprises


def _surprises(trial: Trial, parse: Parse) -> list[Symptom]:
    if trial.wanted is None:
        return []
    wanted, got = [list(call) for call in trial.wanted], [[c.name, arguments_or_text(c)] for c in parse.tool_calls]
    if same_json(wanted, got) or same_json(wanted, got[::-1]):
        return (
            [] if got or (parse.content or "").strip() else [Symptom("answer-unexpected", None, "The answer is empty")]
        )
    # A model may choose to make its calls one turn at a time.
    is_start = bool(got) and same_json(wanted[: len(got)], got)
    seen = f"The prompt asks for {brief(wanted)}, and the calls are {brief(got)}"
    return [Symptom("answer-unexpected", None, seen, "warning" if is_start else "")]
