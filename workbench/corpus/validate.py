"""Every way in which files depart from the spec. Loading asks less: only what a replay needs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import (
    Source,
    entries_beside,
    files_of,
    fixture_records,
    request_beside,
    request_conflict,
    sidecar,
)
from workbench.corpus.record import from_record, record_problems
from workbench.corpus.strategies import strategies_named
from workbench.corpus.tokens import stored_tokens
from workbench.errors import InputError
from workbench.redact import Redactor
from workbench.schema import BrokenSchema, check_tool_schema


@dataclass(frozen=True)
class Validation:
    checked: int
    problems: list[str]


def validate_fixtures(sources: Iterable[Source] = ()) -> Validation:
    places: dict[str, str] = {}
    checked, problems = 0, []
    for path in (files := files_of(sources)):
        try:
            for line, record in fixture_records(path):
                checked, place = checked + 1, f"{path}:{line}"
                found = record_problems(record)
                if not found:
                    fixture = replace(
                        from_record(record, (), "", entries_beside("models", path.parent).get(record["models"][0])),
                        path=path,
                    )
                    found = [*tool_problems(fixture), *_folder_problems(fixture, path.parent)]
                    if fixture.id in places:
                        found.append(f"the id {fixture.id} is also at {places[fixture.id]}")
                    places.setdefault(fixture.id, place)
                redactor = Redactor(record if found else None)  # a problem may quote a value
                problems += [redactor.message(f"{place}: {problem}") for problem in found]
        except InputError as error:
            problems.append(str(error))
    for folder in dict.fromkeys(path.parent for path in files):
        with suppress(InputError):  # which is listed above
            problems += _left_behind(folder)
    return Validation(checked, list(dict.fromkeys(problems)))


def _left_behind(folder: Path) -> Iterator[str]:
    records = [record for path in folder.glob("[!.]*.jsonl") for _, record in fixture_records(path)]
    ids = [record.get("id") for record in records if isinstance(record, dict)]
    for name in ("requests", "strategies"):
        for id in entries_beside(name, folder):
            if id not in ids:
                yield f"{folder / name}.json: it has an entry for {id}, and no fixture here has that id"


def tool_problems(fixture: Fixture) -> Iterator[str]:
    functions = fixture.request.functions
    for name, function in functions.items():
        try:
            check_tool_schema(function.get("parameters"))
        except BrokenSchema as error:
            yield f"the parameters of tool {name!r} are not a JSON Schema: {error}"
    for call in fixture.expected.tool_calls if fixture.expected else ():
        if call.name not in functions:
            yield f"it expects a call to {call.name!r}, which is not among its tools"
    if fixture.provenance.kind == "template_render" and fixture.provenance.generator is None:
        yield "a template_render must name its generator"


def _folder_problems(fixture: Fixture, folder: Path) -> Iterator[str]:
    tokens = stored_tokens(fixture)
    if tokens is not None and b"".join(token.data for token in tokens) != fixture.raw.encode():
        yield "its output_token_ids do not spell its raw_output (see pieces.json)"
    strategies_named(entries_beside("strategies", folder).get(fixture.id, []))  # which raises what is wrong
    if request := request_beside(fixture, folder):
        yield from filter(None, [request_conflict(fixture, request)])
    elif fixture.id in entries_beside("requests", folder):
        yield "requests.json holds the request of an earlier fixture of this id, which is not used"

    family = sidecar("family", folder)
    if family is None:
        yield "there is no family.json beside it"
        return
    if not fixture.family == family["slug"] == folder.resolve().name:
        yield f"its family {fixture.family!r} must be both its folder's name and the slug in family.json"
    references = {entry["repo"]: entry for entry in family["reference_models"]}
    reference = references.get(fixture.model.repo)
    if reference is None:
        yield f"{fixture.model.repo} is not among the reference_models in family.json"
        return
    pins = [(pin["repo"], pin["revision"]) for pin in (reference, reference.get("mirror", reference))]
    if fixture.tokenizer and (fixture.tokenizer.repo, fixture.tokenizer.revision) not in pins:
        yield "its tokenizer is neither the pinned revision of its model nor that model's mirror"
    for stop in reference.get("stop_tokens", []):
        if stop and fixture.raw.endswith(stop):
            yield f"its raw_output must end before the stop token {stop}"
