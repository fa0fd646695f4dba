"""A command that shows a case again."""

import re
import shlex
from collections.abc import Iterator

from workbench.corpus.fixture_files import is_public
from workbench.corpus.strategies import DEFAULT_STRATEGIES
from workbench.engines.base import Build
from workbench.engines.registry import BUILT_IN
from workbench.judge.case import Case
from workbench.trace import NONSTREAM, Json
from workbench.views.caveats import caveats


def repro(case: Case, engine: Build) -> tuple[str, list[str]]:
    """The command, and what else its reader must know."""
    name, version, details = engine.name, engine.version, engine.details
    own_build = details.keys() & {"binary_sha256", "source_sha256"}
    released = name in BUILT_IN and not own_build and re.fullmatch(r"\d+(\.\d+)*(\.post\d+|rc\d+)?", version)
    words, advice = ["workbench", "explain", case.fixture_id, "--engine", f"{name}@{version}" if released else name], []
    if name not in BUILT_IN:
        advice.append("This engine is not built in. Install its package, or give its class to `wb.explain`.")
    elif not released:
        advice.append(f"This run used build {engine.commit or version}. Add --bin, --python or --source to use it.")
    if origin := case.fixture.origin if case.fixture else "path":
        words += ["--fixtures", origin if is_public(origin) else "fixture.jsonl"]
        advice += [] if is_public(origin) else ["First save the fixture record as fixture.jsonl."]
    sources = [
        case.config.get("tokens"),
        *(part.get("source") for part in case.config.values() if isinstance(part, dict)),
    ]
    if "hub folder" in sources:
        advice.append("The tokenizer or template came from a local folder. Add --hub DIR if the Hub lacks them.")
    advice += caveats(case)
    return shlex.join([*words, *_unusual_options(case, name, details)]), advice


def _unusual_options(case: Case, engine: str, details: Json) -> Iterator[str]:
    failing = [row.strategy for row in case.faults if row.strategy in case.parses and row.strategy != NONSTREAM]
    if failing and not set(failing) & set(DEFAULT_STRATEGIES):
        yield from ("--strategy", failing[0])
    if isinstance(template := details.get("go_template"), dict):
        yield from ("--template", str(template.get("file")))
    usual = case.fixture.model.engines.get(engine, {}) if case.fixture else {}
    for kind in ("tool", "reasoning"):
        parser = case.config.get(f"{kind}_parser", usual.get(kind))
        if parser != usual.get(kind):
            yield from (f"--{kind}-parser", str(parser or ""))
