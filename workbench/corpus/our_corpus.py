"""The plan of our own corpus, which is `fixtures/models.toml`."""

import tomllib

import msgspec

from workbench.files import bundled, read_text
from workbench.trace import Json


class Source(msgspec.Struct):
    url: str
    revision: str


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    """One model of the plan."""

    repo: str
    label: str
    license: str = "NOASSERTION"
    notes: str = ""
    main: bool = False
    template_file: str | None = None
    source: Source | None = None
    # These are for a model whose format is learned from its template.
    family: str = ""
    family_name: str = ""
    engines: dict[str, Json] = {}
    tokenizer_config: dict[str, str] = {}
    eos: str = "</s>"
    stand_in: bool = False  # the template is not from the model's maker


def plan() -> list[Entry]:
    return msgspec.convert(tomllib.loads(read_text(bundled("fixtures") / "models.toml"))["models"], list[Entry])
