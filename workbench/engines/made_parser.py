"""A made parser: a folder with a copy of `workbench/parser/` and one model's format, which vLLM and SGLang load."""

import hashlib
import json
import re
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

import workbench.parser
from workbench.errors import InputError
from workbench.files import cached, write_atomically, write_json
from workbench.formats.models import Model
from workbench.parser.description import Format, to_data
from workbench.parser.served import FILE, FILE_VERSION, ServedModel

OLDEST = {"vllm": "0.30.0", "sglang": "0.5.20"}  # the first releases that have the plugins' hooks
_NAME = re.compile(r"made_[a-z0-9_]+")
_PYPROJECT = """\
[project]
name = "{name}"
version = "1"
description = "A parser of reasoning and tool calls for vLLM and SGLang, made by toolcall-workbench"
requires-python = ">=3.10"

[project.entry-points."sglang.srt.plugins"]
{name} = "{name}.sglang_plugin:register"

[build-system]
requires = ["flit_core>=3.4"]
build-backend = "flit_core.buildapi"
"""


@dataclass(frozen=True)
class MadeParser:
    folder: Path
    name: str  # of its Python package, and of both its parsers
    repo: str
    format: Format
    entry_points: str  # as an installed package records them
    sha256: str  # of the package's files

    def reads(self, model: Model) -> bool:
        """Its name still tells which model it is for, if someone has mended its format by hand."""
        return model.format == self.format or _name_for(model) == self.name

    def plugin_flags(self, engine: str) -> tuple[str, ...]:
        module = f"{self.name}.vllm_plugin"
        return ("--tool-parser-plugin", module, "--reasoning-parser-plugin", module) if engine == "vllm" else ()

    def installed(self) -> Path:
        """A folder for `PYTHONPATH`, in which an engine finds the package and its entry point as if pip had run."""
        return cached(f"parsers/{self.sha256[:32]}", self._install)

    def _install(self, site: Path) -> None:
        shutil.copytree(self.folder / self.name, site / self.name, ignore=shutil.ignore_patterns("__pycache__"))
        write_atomically(site / f"{self.name}-1.dist-info/METADATA", f"Name: {self.name}\nVersion: 1\n")
        write_atomically(site / f"{self.name}-1.dist-info/entry_points.txt", self.entry_points)


def _name_for(model: Model) -> str:
    """Only letters and digits of the model's name, and a hash by which parsers for two models can be installed."""
    digest = hashlib.sha256(json.dumps([model.repo, to_data(model.format)]).encode()).hexdigest()
    return "_".join(["made", *re.findall("[a-z0-9]+", model.label[:24]), digest[:6]])


def _packages_in(folder: Path) -> list[Path]:
    return [path.parent for path in folder.glob(f"*/{FILE}") if _NAME.fullmatch(path.parent.name)]


def check_free(folder: Path, made: MadeParser) -> None:
    """Only the very same parser may be written over, as someone may have edited it."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not _packages_in(folder) or load_parser(folder).sha256 != made.sha256:
        raise InputError(f"{folder} holds other files, or another or an edited parser. Choose a new or empty folder.")


def write_parser(model: Model, folder: Path) -> MadeParser:
    if not (model.format.calls or model.format.harmony):
        raise InputError(f"The format of {model.repo} is not known, so no parser can be made. Give its chat template.")
    name = _name_for(model)
    facts = {"version": FILE_VERSION, "repo": model.repo, "format": to_data(model.format)}
    facts |= {fact: getattr(model, fact) for fact in ("markers", "stops", "prompt", "thinking_prompt", "thinks")}
    facts |= {"thinking_on": model.history.switches(True), "thinking_off": model.history.switches(False)}
    write_json(folder / name / FILE, facts, indent=2)
    for source in Path(workbench.parser.__file__).parent.glob("*.py"):
        write_atomically(folder / name / source.name, source.read_bytes())
    write_atomically(folder / "pyproject.toml", _PYPROJECT.format(name=name))
    return load_parser(folder)


def load_parser(folder: Path) -> MadeParser:
    """This reads the folder's data, and runs none of its code."""
    packages = _packages_in(folder)
    if len(packages) != 1:
        raise InputError(f"{folder} is not a made parser. Give a folder that `make-parser` wrote.")
    package, digest = packages[0], hashlib.sha256()
    try:
        facts, lines = ServedModel.load(package), []
        for group, points in tomllib.loads((folder / "pyproject.toml").read_text())["project"]["entry-points"].items():
            lines += [f"[{group}]\n", *(f"{name} = {target}\n" for name, target in points.items())]
        for path in (folder / "pyproject.toml", package / FILE, *sorted(package.rglob("*.py"))):
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"The parser in {folder} cannot be read ({error}). Mend it, or make it again.") from None
    return MadeParser(folder.absolute(), package.name, facts.repo, facts.format, "".join(lines), digest.hexdigest())
