"""Which build of an engine ran, and how it was set up."""

import re
from dataclasses import dataclass, field

from workbench.trace import Json


@dataclass(frozen=True)
class Build:
    """The engine that really runs. `details` go into results, so they hold no path of the user's machine."""

    version: str
    details: Json = field(default_factory=dict)
    commit: str | None = None
    name: str = ""  # the engine's, filled in by whoever describes a run

    @property
    def run_name(self) -> str:
        """`<engine>-<version>[-<api>][-<label>]`, fit to be a file name whatever a results file holds."""
        parts = (self.name, self.version, self.details.get("api"), self.details.get("label"))
        return re.sub(r"[^\w.+-]", "_", "-".join(str(part) for part in parts if part))[:100]
