"""What `bisect` found for the harms of the recorded runs, which `scripts/bisect_recorded.py` saves."""

from functools import cache

import msgspec

from workbench.engines.versions import version_order
from workbench.files import bundled, read_bytes
from workbench.judge.case import Case
from workbench.searches.bisect import BadReleases

FILE = bundled("data") / "bisections" / "bad-releases.json"


@cache
def _recorded() -> dict[str, dict[str, list[BadReleases]]]:
    """By engine, and then by fixture."""
    return msgspec.json.decode(read_bytes(FILE), type=dict[str, dict[str, list[BadReleases]]])


def bad_releases_of(case: Case) -> BadReleases | None:
    """Only for one of our fixtures, set up as it was recorded. A later build shares a harm that was never fixed."""
    build, version = case.build, version_order(case.build.version)
    is_as_recorded = build.is_plain and not build.go_template and case.setup.parser_choice != "given"
    if not (case.fixture and not case.fixture.origin and is_as_recorded):
        return None
    for stretch in _recorded().get(build.name, {}).get(case.fixture_id, ()):
        is_over = stretch.after and version >= version_order(stretch.after)
        if stretch.harm == case.harm and version >= version_order(stretch.first) and not is_over:
            return stretch
    return None
