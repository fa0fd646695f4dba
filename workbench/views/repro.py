"""Shell commands that show a case again, for someone who has only the page or the bug report."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from workbench.corpus.family import family_file
from workbench.corpus.fixture import Fixture, is_public
from workbench.corpus.record import to_record
from workbench.corpus.saving import entries_of
from workbench.corpus.strategies import DEFAULT_STRATEGIES
from workbench.corpus.tokens import APPROXIMATE, Tokenization, pieces_file
from workbench.engines.build import Build
from workbench.engines.reference import REFERENCE
from workbench.engines.registry import BUILT_IN
from workbench.formats.models import model_to_json
from workbench.judge.case import Case
from workbench.judge.fault import Mode
from workbench.runs.warm import options_of, spec_of
from workbench.trace import NONSTREAM, Json
from workbench.views.notes import notes_on

_SPARE_SINGLE_TOKENS = (Mode.MULTI_TOKEN, Mode.NOT_BY_TOKEN)


class Repro(NamedTuple):
    command: str
    advice: list[str]  # what else its reader must know; it may quote a results file


def repro(case: Case, strategy: str | None = None, standalone: bool = False, is_whole: bool = False) -> Repro:
    """The commands that replay a case.

    Args:
        case: What to show again.
        strategy: The chunking that the command must show.
        standalone: Write the fixture out even if the reader's workbench should have it.
        is_whole: Also write out the request's conversation and the model's own template, which may be private. This is
            for a bug report, which has notes on the case in its own words.
    """
    fixture, build = case.fixture, case.build
    options = shlex.join(["explain", case.fixture_id, *_engine_options(build, case), *_strategy_option(case, strategy)])
    command = f"workbench {options}"
    advice = ["In a clone of toolcall-workbench, write ./start for workbench.", *_build_advice(build)]
    is_written = fixture is not None and (standalone or not fixture.is_published)
    if fixture is None:
        command += " --fixtures public"
        advice.append("The run's fixtures were not found. If they are not the public ones, give their folder.")
    elif is_written:
        if not is_whole:
            fixture, left_out = _fit_to_publish(fixture)
            advice += left_out
        command = f'{_writing(fixture, case.tokenization)}\n{command} --fixtures "$fixtures"'
    elif is_public(fixture.origin):
        command += f" --fixtures {shlex.quote(fixture.origin)}"
    if _needs_hub(case, is_written):
        advice.append("The tokenizer or template came from a local folder. Add --hub DIR if the Hub lacks them.")
    return Repro(command, advice if is_whole else [*advice, *notes_on(case)])


def prompt_command(build: Build, model: str) -> str:
    """The command that shows a model's whole prompt for the reports' sample request."""
    source = "YOUR_MODEL" if model.startswith("local/") else model  # which only its owner has
    return f"workbench {shlex.join(['prompt', *_engine_options(build), '--model', source])}"


def _fit_to_publish(fixture: Fixture) -> tuple[Fixture, list[str]]:
    """With advice on what was left out."""
    request, model = fixture.request.without_conversation(), fixture.model.without_template
    advice = []
    if request.body != fixture.request.body:
        advice.append("The request's conversation is left out. If the result differs, give your own --fixtures.")
    if model is not fixture.model:
        place = f"DIR/{model.repo}/chat_template.jinja"
        advice.append(f"The model's chat template is left out. To use it, save it as {place} and add --hub DIR.")
    return replace(fixture, request=request, model=model), advice


def _build_advice(build: Build) -> Iterator[str]:
    if build.made_parser:
        yield "This run used a made parser. Put its folder in the place of PARSER_DIR."
    if build.name not in BUILT_IN:
        yield "This engine is not built in. Install its package, or give its class to `wb.explain`."
    elif own := _own_build(build):
        commit = f" (commit {build.commit})" if build.commit else ""
        yield (
            f"This run used {build.name} {build.version}{commit}, which the workbench cannot install. Put its path in "
            f"the place of {own[1]}. Without {own[0]} a release runs, and may give another result."
        )


def _own_build(build: Build) -> tuple[str, ...]:
    """The option that gives a build which no release is, and a word that stands for its path."""
    if build.is_installable or build.name not in BUILT_IN or build.name == REFERENCE:
        return ()
    option = "--bin" if build.name in ("ollama", "llamacpp") else "--source" if build.own_code else "--python"
    return option, f"PATH_TO_{build.name}-{build.version}"


def _needs_hub(case: Case, has_tokens: bool) -> bool:
    return "hub folder" in (case.setup.template.source, None if has_tokens else case.setup.tokens)


def _strategy_option(case: Case, strategy: str | None) -> list[str]:
    if strategy and strategy != NONSTREAM:
        # Only beside a stream of single tokens does it show that the fault needs larger deltas.
        return ["--strategy", strategy, *(["--strategy", "token"] if case.mode in _SPARE_SINGLE_TOKENS else [])]
    failing = [row.strategy for row in case.failed_rows if row.strategy in case.parses and row.strategy != NONSTREAM]
    if failing and set(failing).isdisjoint(DEFAULT_STRATEGIES):
        return ["--strategy", failing[0]]
    return []


def _engine_options(build: Build, case: Case | None = None) -> Iterator[str]:
    """As the command line spells what the stepper's buttons would start."""
    yield from ("--engine", spec_of(build) or build.name, *_own_build(build))
    if build.go_template:
        yield from ("--template", build.go_template)
    for name, value in options_of(build, case).items():
        if isinstance(value, list):
            yield from (f"--engine-arg={argument}" for argument in value)
        elif value is not None:
            yield from (f"--{name.replace('_', '-')}", str(value))


def _writing(fixture: Fixture, tokens: Tokenization | None) -> str:
    """Each file is one line of ASCII JSON, so nothing in it can end its here-document early."""
    folder = f'"$fixtures"/{shlex.quote(fixture.family)}'
    lines = [f"fixtures=$(mktemp -d) && mkdir {folder}"]
    for name, content in _files(fixture, tokens).items():
        lines += [f"cat > {folder}/{name} <<'EOF'", json.dumps(content, separators=(",", ":")), "EOF"]
    return "\n".join(lines)


def _files(fixture: Fixture, tokens: Tokenization | None) -> dict[str, Json]:
    """The least folder that loads as this fixture, with its tokens, cuts and request."""
    tokenizer = fixture.tokenizer or fixture.model.tokenizer
    family = family_file(fixture.model, tokenizer, None, ())
    files = {"family.json": family | {"name": fixture.family_name, "markers": list(fixture.markers)}}
    if model := model_to_json(fixture.model):
        files["models.json"] = {"format": 1, "models": {fixture.model.repo: model}}
    if tokens and tokens.source != APPROXIMATE and tokenizer.revision:
        fixture = replace(fixture, tokenizer=tokenizer, token_ids=tokens.ids)
        files["pieces.json"] = pieces_file([(tokenizer, tokens.tokens)])
    for name, sections in entries_of([(fixture, tokens.tokens if tokens else ())]).items():
        if sections[name][fixture.id]:
            files[f"{name}.json"] = {"format": 1} | {key: it for key, it in sections.items() if it[fixture.id]}
    return {"fixture.jsonl": to_record(fixture)} | files
