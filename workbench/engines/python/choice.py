"""The parsers and flags with which one build of an engine serves a model."""

import difflib
from collections.abc import Callable
from dataclasses import replace

from workbench.engines.base import Settings
from workbench.engines.python.host import WorkerHost
from workbench.engines.python.parsers import KINDS, Kind, Parsers
from workbench.engines.versions import version_order
from workbench.errors import InputError, Unsupported
from workbench.formats.models import Model
from workbench.models.templates import template_flags
from workbench.trace import Json


class ParserChoice:
    def __init__(self, host: WorkerHost, settings: Settings) -> None:
        self._host, self._engine = host, host.distribution.name
        tool, reasoning = settings.tool_parser, settings.reasoning_parser
        # None where the user said nothing, and empty where they want no parser.
        self.given: dict[Kind, str | None] = {
            "tool": host.flags.tool_parser if tool is None else tool,
            "reasoning": host.flags.reasoning_parser if reasoning is None else reasoning,
        }
        self.own_flags = host.flags.others  # the user's, without those that name a parser
        if settings.parser and any(name is not None for name in self.given.values()):
            raise InputError("--parser reads both reasoning and calls. Leave out the other parsers.")

    def names(self, kind: Kind) -> list[str]:
        """Every parser of that kind that this build has."""
        return list(self._host.found["parsers"][kind])

    def check_given(self, takes_auto: bool) -> None:
        for kind, name in self.given.items():
            if name and not (name == "auto" and takes_auto) and name not in self.names(kind):
                close = ", ".join(difflib.get_close_matches(name, self.names(kind), cutoff=0))
                raise InputError(f"{self._engine} has no {kind} parser {name!r}. The closest are {close}.")

    def known(self, model: Model) -> Json:
        """Our flags for the model. An older release may have a parser only by its other name."""
        known = dict(model.engines.get(self._engine, {}))
        for kind in KINDS:
            if f"other_{kind}" in known and known[kind] not in self.names(kind):
                known[kind] = known[f"other_{kind}"]
        return known

    def choose(self, model: Model, detected: Callable[[], Json]) -> Parsers:
        """Of each kind: the user's choice, or else our flags for the model, or else the one that the engine detects."""
        if made := self._host.made_parser:
            if not made.reads(model):
                raise Unsupported(f"the parser was made for {made.repo}, and {model.repo} writes another format")
            return Parsers(made.name, made.name, "made parser", made.plugin_flags(self._engine))
        given, known = self.given, self.known(model)
        usual = known if known.get("tool") else detected()
        names = {}
        for kind, name in given.items():
            if name == "auto":
                name = detected().get(kind)
            elif name is None:
                name = usual.get(kind)
            if name and name not in self.names(kind):
                newest, step = self._host.distribution.tested[-1], f"give another with --{kind}-parser"
                if version_order(self._host.found["version"]) < version_order(newest):  # whose flags ours are
                    step = f"use {self._engine}@{newest}, or {step}"
                raise Unsupported(f"this version of {self._engine} has no {kind} parser {name!r}; {step}")
            names[kind] = name or None
        parsers = Parsers(names["tool"], names["reasoning"], "given")
        if given["tool"] == "auto" or (given["tool"] is None and usual is not known):
            return replace(parsers, choice="the engine's own")
        if given["tool"] is None and given["reasoning"] is None:
            return replace(parsers, choice="known flags")
        return parsers

    def documented_template(self, model: Model) -> str | None:
        """The name of the file that the manual says to pass, unless the user has a template of their own."""
        is_changed = model.template and model.template.sha256 != model.original.template_sha256
        return None if is_changed or self._host.flags.chat_template else self.known(model).get("chat_template")

    def flags_for(self, model: Model, parsers: Parsers) -> tuple[str, ...]:
        """The flags that a replay gets, besides its parsers and the user's own."""
        return *template_flags(self.documented_template(model)), *parsers.flags
