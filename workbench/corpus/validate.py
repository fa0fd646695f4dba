"""Every way in which files depart from the spec. Loading asks less: only what a replay needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.corpus.fixture import Fixture
from workbench.corpus.fixture_files import Source, entries_beside, files_of, fixture_records, sidecar
from workbench.corpus.json_schema import BrokenSchema, check_tool_schema
from workbench.corpus.record import from_record, record_problems, request_from_json
from workbench.corpus.strategies import strategies_named
from workbench.corpus.tokens import stored_tokens
from workbench.errors import InputError
from workbench.redact import Redactor


@dataclass(frozen=True)
class Validation:
    checked: int
    problems: list[str]


def validate_fixtures(sources: Iterable[Source] = ()) -> Validation:
    places: dict[str, str] = {}
    checked, problems = 0, []
    for path in files_of(sources):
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
    return Validation(checked, list(dict.fromkeys(problems)))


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
    # These two raise what is wrong with them.
    strategies_named(entries_beside("strategies", folder).get(fixture.id, []))
    if request := entries_beside("requests", folder).get(fixture.id):
        request_from_json(request)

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
