"""Which build of an engine ran, and how it was started."""

import re
from dataclasses import dataclass, field
from datetime import date

from workbench.trace import Json

_RELEASE = re.compile(r"\d+(\.\d+)*(\.post\d+|rc\d+)?")


@dataclass(frozen=True, eq=False)
class Build:
    """The engine that really runs.

    `details` go into results, so they hold no path of the user's machine. They may come from another tool's results,
    so the properties below are the only code that reads them.
    """

    version: str
    details: Json = field(default_factory=dict)
    commit: str | None = None
    name: str = ""  # the engine's, filled in by whoever describes a run

    @property
    def run_name(self) -> str:
        """`<engine>-<version>[-<api>][-<parser>][-<label>]`, fit to be a file name whatever a results file holds."""
        parts = (self.name, self.version, self.api, self.made_parser, self.label)
        return re.sub(r"[^\w.+-]", "_", "-".join(filter(None, parts)))[:100]

    @property
    def api(self) -> str | None:
        """The endpoint that every replay was told to take, unless that is the usual one."""
        return self._text("api")

    @property
    def label(self) -> str | None:
        return self._text("label")

    @property
    def made_parser(self) -> str | None:
        """The name of the made parser that took the place of the engine's own."""
        return self._text("made_parser")

    @property
    def subject(self) -> str:
        """Whom its results speak of. With a made parser, that is not the engine as it is published."""
        return f"{self.name}+{self.made_parser}" if self.made_parser else self.name

    @property
    def partial(self) -> str | None:
        """If its run left fixtures out, a sentence that says so."""
        return self._text("partial")

    @property
    def flags(self) -> list[str]:
        """The words that the user added to the server's command line."""
        words = self.details.get("engine_args")
        return list(map(str, words)) if isinstance(words, list) else []

    @property
    def go_template(self) -> str | None:
        """The name of the file that the user gave as Ollama's template."""
        template = self.details.get("go_template")
        return str(template.get("file")) if isinstance(template, dict) else None

    @property
    def date(self) -> date | None:
        try:
            return date.fromisoformat(self._text("date") or "")
        except ValueError:
            return None

    @property
    def own_code(self) -> str | None:
        """A hash of the binary or checkout that the user gave in place of a release."""
        return self._text("source_sha256") or self._text("binary_sha256")

    @property
    def is_installable(self) -> bool:
        """Whether its version alone is enough to install it again."""
        return not self.own_code and _RELEASE.fullmatch(self.version) is not None

    @property
    def is_plain(self) -> bool:
        """Whether it ran as it does by default."""
        return not (self.api or self.label or self.flags or self.made_parser)

    def _text(self, key: str) -> str | None:
        return str(self.details.get(key) or "") or None


def is_named(run_name: str, engine: str) -> bool:
    """Whether a user who writes `ollama`, `ollama@0.24.0` or a run's whole name means this run."""
    wanted = re.escape(engine.replace("@", "-"))
    return re.fullmatch(rf"{wanted}([-+].*)?", run_name) is not None
