"""The plan of our own corpus, which is `fixtures/models.toml`."""

import tomllib

import msgspec

from workbench.files import bundled, read_text
from workbench.trace import Json


class Source(msgspec.Struct):
    url: str
    revision: str


class Facts(msgspec.Struct, forbid_unknown_fields=True):
    """What a model's own files say. Where `sources` lacks `stops`, those are a guess."""

    architecture: str
    model_type: str
    gguf_architecture: str
    bos: str | None = None
    stops: list[str] = []  # the first ends a plain answer
    special: dict[str, int] = {}  # tokens that a server hides by default, with their ids
    added: dict[str, int] = {}  # other markers that are one token
    text: list[str] = []  # markers that are ordinary text
    guessed: list[str] = []  # markers whose kind we could not establish
    sources: dict[str, str] = {}


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    """One model of the plan."""

    repo: str
    label: str
    license: str = "NOASSERTION"
    notes: str = ""
    main: bool = False
    all_sound: bool = False
    template_file: str | None = None
    source: Source | None = None
    # These are for a model whose format is learned from its template.
    family: str = ""
    family_name: str = ""
    engines: dict[str, Json] = {}
    tokenizer_config: dict[str, str] = {}
    released: str = ""
    facts: Facts | None = None
    template_package: str = "trl"
    stand_in: bool = False  # the template is not from the model's maker


def plan() -> list[Entry]:
    return msgspec.convert(tomllib.loads(read_text(bundled("fixtures") / "models.toml"))["models"], list[Entry])
