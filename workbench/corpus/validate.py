"""Every way in which files depart from the spec. Loading asks less: only what a replay needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from workbench.corpus.fixture_files import Source, fixture_files, fixture_records, record_problems, sidecar
from workbench.corpus.json_schema import BrokenSchema, check_tool_schema
from workbench.corpus.strategies import strategies_named
from workbench.corpus.tokens import stored_tokens
from workbench.errors import InputError
from workbench.trace import Json


@dataclass(frozen=True)
class Validation:
    checked: int
    problems: list[str]


def validate_fixtures(sources: Iterable[Source] = ()) -> Validation:
    files = {file.resolve(): file for source in list(sources) or [""] for file in fixture_files(source)}
    places: dict[str, str] = {}
    checked, problems = 0, []
    for path in files.values():
        try:
            for line, record in fixture_records(path):
                checked, place = checked + 1, f"{path}:{line}"
                if not (found := record_problems(record)):
                    found = [*tool_problems(record), *_folder_problems(record, path.parent)]
                    if record["id"] in places:
                        found.append(f"the id {record['id']} is also at {places[record['id']]}")
                    places.setdefault(record["id"], place)
                problems += [f"{place}: {problem}" for problem in found]
        except InputError as error:
            problems.append(str(error))
    return Validation(checked, list(dict.fromkeys(problems)))


def tool_problems(record: Json) -> Iterator[str]:
    tools = {tool["function"]["name"]: tool["function"].get("parameters") for tool in record["tools"]}
    for name, parameters in tools.items():
        try:
            check_tool_schema(parameters)
        except BrokenSchema as error:
            yield f"the parameters of tool {name!r} are not a JSON Schema: {error}"
    for call in record.get("expected", {}).get("tool_calls", []):
        if call["name"] not in tools:
            yield f"it expects a call to {call['name']!r}, which is not among its tools"
    if record["provenance"]["kind"] == "template_render" and "generator" not in record["provenance"]:
        yield "a template_render must name its generator"


def _folder_problems(record: Json, folder: Path) -> Iterator[str]:
    tokens = stored_tokens(record, folder)
    if tokens is not None and b"".join(token.data for token in tokens) != record["raw_output"].encode():
        yield "its output_token_ids do not spell its raw_output (see pieces.json)"
    strategies_named((sidecar("strategies", folder) or {"strategies": {}})["strategies"].get(record["id"], []))
    if (family := sidecar("family", folder)) is None:
        yield "there is no family.json beside it"
        return
    if not record["family"] == family["slug"] == folder.resolve().name:
        yield f"its family {record['family']!r} must be both its folder's name and the slug in family.json"
    model = next((model for model in family["reference_models"] if model["repo"] == record["models"][0]), None)
    if model is None:
        yield f"{record['models'][0]} is not among the reference_models in family.json"
        return
    pins = [(pin["repo"], pin["revision"]) for pin in (model, model.get("mirror", model))]
    if (pin := record.get("tokenizer")) and (pin["repo"], pin["revision"]) not in pins:
        yield "its tokenizer is neither the pinned revision of its model nor that model's mirror"
    for stop in model.get("stop_tokens", []):
        if stop and record["raw_output"].endswith(stop):
            yield f"its raw_output must end before the stop token {stop}"
