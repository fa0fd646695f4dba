"""Engines by name, and the ones that the cache holds."""

from dataclasses import dataclass, replace
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from workbench.engines.base import Engine, Settings
from workbench.engines.custom import CustomEngine
from workbench.engines.python.worker.inside import describe
from workbench.engines.server.binaries import SYSTEM, on_path
from workbench.errors import InputError, WorkbenchError
from workbench.files import cache_dir, is_complete, uncache
from workbench.models.downloads import check_version

GROUP = "workbench.engines"
BUILT_IN = {
    "ollama": "workbench.engines.ollama.engine:Ollama",
    "llamacpp": "workbench.engines.llamacpp.engine:LlamaCpp",
    "vllm": "workbench.engines.vllm.engine:Vllm",
    "sglang": "workbench.engines.sglang.engine:Sglang",
    "transformers": "workbench.engines.transformers.engine:Transformers",
    "mlx-lm": "workbench.engines.mlx_lm.engine:MlxLm",
    "reference": "workbench.engines.reference:Reference",
}


def _entry_points() -> dict[str, EntryPoint]:
    ours = {name: EntryPoint(name, target, GROUP) for name, target in BUILT_IN.items()}
    return ours | {point.name: point for point in entry_points(group=GROUP) if point.name not in ours}


def create_engine(spec: str | type, settings: Settings) -> Engine:
    """An engine for `NAME`, `NAME@VERSION`, `NAME@latest`, `NAME@system`, an `Engine` class or a parser class."""
    if isinstance(spec, type):
        return spec(settings) if issubclass(spec, Engine) else CustomEngine(spec, settings)
    if not isinstance(spec, str):
        raise InputError(f"An engine is a name or a class. Pass {type(spec).__name__} itself, not an instance of it.")
    name, at, version = spec.partition("@")
    points = _entry_points()
    if name not in points:
        raise InputError(f"There is no engine {name!r}. Use one of {', '.join(points)}.")
    if at:
        settings = replace(settings, version=version if version in ("latest", SYSTEM) else check_version(version))
    loaded = _load(points[name])
    if version == SYSTEM and not hasattr(loaded, "program"):
        raise InputError(f"{name} is no program on PATH, so it has no @system. Give its environment with --python.")
    engine = create_engine(loaded, settings)
    engine.name = name
    return engine


def accepted_settings(spec: str | type) -> tuple[str, ...]:
    return ("hub", *create_engine(spec, Settings()).accepts)


def _load(point: EntryPoint) -> type:
    try:
        loaded: type = point.load()
    except Exception as error:  # another package's code may raise anything
        step = "Mend or uninstall the package that registers it."
        raise WorkbenchError(f"The engine {point.name} does not load ({describe(error)}). {step}") from None
    return loaded


@dataclass(frozen=True)
class Listing:
    name: str
    tested: tuple[str, ...]
    installed: tuple[str, ...]
    system: Path | None = None  # its program on PATH, which `NAME@system` runs


def _installs(name: str) -> dict[str, Path]:
    """Every engine installs into `engines/NAME/VERSION` in the cache."""
    return {path.name: path for path in sorted((cache_dir() / "engines" / name).glob("*")) if is_complete(path)}


def list_engines() -> list[Listing]:
    """The engines, each with its tested and installed versions."""
    listings = []
    for name, point in _entry_points().items():
        engine = _load(point)
        system = on_path(engine.program) if hasattr(engine, "program") else None
        listings.append(Listing(name, getattr(engine, "tested", ()), tuple(_installs(name)), system))
    return listings


def remove_engine(spec: str) -> list[str]:
    """Remove an engine from the cache, and return the builds that went.

    Args:
        spec: `NAME@VERSION`, or `NAME` for all its versions.
    """
    name, _, wanted = spec.partition("@")
    installs = _installs(name) if name in _entry_points() else {}
    versions = [version for version in installs if wanted in ("", version)]
    if not versions:
        raise InputError(f"{spec!r} is not installed. `workbench engines` lists what is.")
    for version in versions:
        uncache(installs[version])
    return [f"{name}@{version}" for version in versions]
