"""The playground: edit raw output, replay it on a warm engine, and keep the case as a fixture."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import traitlets
from IPython.display import display
from markupsafe import Markup

from workbench.corpus.fixture import Fixture
from workbench.corpus.identify import ModelSource, load_model
from workbench.corpus.masking import arguments_in
from workbench.corpus.tokens import Tokenization, tokenize
from workbench.engines.base import Engine
from workbench.engines.registry import list_engines
from workbench.errors import InputError, WorkbenchError
from workbench.files import cache_dir, write_atomically
from workbench.formats.finder import call_writers
from workbench.formats.models import Model, find_model, models
from workbench.judge.case import Case
from workbench.models.downloads import hub_folder
from workbench.redact import Redactor
from workbench.runs import warm
from workbench.runs.live import LiveEngine
from workbench.runs.replay import engine_behind, replay_case
from workbench.trace import Json
from workbench.views.actions import engine_seen_on, save_as_seen
from workbench.views.form import Form, fixture_of, form_of
from workbench.views.html import fragment, pretty
from workbench.views.presets import PRESETS, Guess, guess
from workbench.views.stepper import Stepper
from workbench.views.widget import Widget

_CUTS = "cuts:"
_FIRST_MODEL = "zai-org/GLM-4.7"  # for raw output, until it shows whose it is
_QUESTION = (
    "Which model wrote this? No known format reads it as sound, and the nearest is that of {}. If that is right, "
    "press Replay again. If not, put yours in the model box, or tick “cut by max_tokens” if that ended it."
)


class _Draft(msgspec.Struct, frozen=True):
    """All that the reader has entered."""

    form: Form
    engine: str
    name: str
    strategies: tuple[str, ...]
    presets: frozenset[str] = frozenset()  # the boxes that the reader has not set
    # In the cache, keys are masked. A box that was not edited gets its own back from the playground's start.
    unedited: tuple[str, ...] = ()
    has_stars: bool = False


class Playground(Widget):
    """A form over a stepper. Each box is an attribute that can be read and set.

    Once the output is changed, the boxes that you have not set follow it.

    Attributes:
        raw: The model's output.
        model: A model's name, or any other source that `wb.model` takes.
        tools: JSON text of a list of tools, or of a whole request.
        thinking: `default`, `on` or `off`.
        truncated: Whether `max_tokens` ended the output.
        expected: JSON text of the right parse, or "" for what the format's reader reads.
        engine: The engine's name.
        name: The name under which `save` keeps the fixture.
        case: The latest replay.
        stepper: The stepper that shows it. Its `cuts` are where the stream is cut.
    """

    raw = traitlets.Unicode().tag(shared=True)
    model = traitlets.Unicode().tag(shared=True)
    tools = traitlets.Unicode().tag(shared=True)
    thinking = traitlets.Enum(["default", "on", "off"], "default").tag(shared=True)
    truncated = traitlets.Bool().tag(shared=True)
    expected = traitlets.Unicode().tag(shared=True)
    engine = traitlets.Unicode().tag(shared=True)
    name = traitlets.Unicode().tag(shared=True)
    models = traitlets.List(traitlets.Unicode()).tag(shared=True)
    engines = traitlets.List(traitlets.Unicode()).tag(shared=True)

    def __init__(
        self,
        start: Case | Fixture | Form,
        model: Model,
        engine: tuple[str, Callable[[], Engine]],
        folder: Path,
        hub: Path | None,
        presets: frozenset[str] = PRESETS,
    ) -> None:
        """`engine` is the first choice's label, and what gives that engine."""
        self._folder, self._hub, self._model, self._own_engine = folder, hub, model, engine
        self._first_case = start if isinstance(start, Case) else None
        opened = start.fixture if isinstance(start, Case) else start
        assert opened
        self._fixture = opened if isinstance(opened, Fixture) else None
        form = form_of(opened) if isinstance(opened, Fixture) else opened
        self._first = _Draft(form, engine[0], "", self._fixture.strategies if self._fixture else (), presets)
        self._presets, self._asked_about = presets, ""
        self._shown = self._kept = self._first  # as its cell left it, and as the cache last had it
        # Chunkings count tokens, so they hold only for the text and the model that they were made for.
        self._strategies: dict[tuple[str, str], tuple[str, ...]] = {}
        self._replayed: tuple[Form, str] | None = None
        self._is_showing_cuts = False
        self.case: Case | None = None
        self.stepper = Stepper(folder)
        super().__init__("playground")
        self.models = list(dict.fromkeys([model.repo, *(known.repo for known in models())]))
        self.engines = list(dict.fromkeys([engine[0], *(listing.name for listing in list_engines())]))
        self.start_over()
        self.stepper.observe(self._cut, "cuts")

    def __repr__(self) -> str:
        return f"Playground({self.case!r})"

    def replay(self) -> Case:
        """Replay what is in the boxes."""
        try:
            guessed = self._follow_output()
            fixture, tokens = self._entered()
            engine = self._engine()
            self.say(f"Replaying on {self.engine}. If it is not yet installed, that comes first.", "busy")
            case = replay_case(engine, fixture, tokens=tokens, thorough=True)
        except BaseException:
            self._drop_result()  # or it would stand under the error as if it were this text's
            raise
        self._show(case, engine.multi_token)
        remarks = [guessed.remark] if guessed else []
        if engine.multi_token and case.parses:
            remarks.append("Click between two tokens to cut the stream there.")
        elif not engine.multi_token and fixture.strategies:
            remarks.append(f"{self.engine} streams one token a delta, so it cannot replay your cuts. They are kept.")
        self.say(" ".join(remarks))
        return case

    def save(self) -> Fixture:
        """Keep what is in the boxes as a fixture, with its tokens and cuts, whichever engine is chosen."""
        self._follow_output()
        fixture, tokens = self._entered()
        first = self._first_case
        seen_on = first.build.name if first and self.engine == first.engine else self.engine
        saved, message = save_as_seen(fixture, tokens, self.name, self._folder, seen_on)
        self.say(message, "done")
        return saved

    def start_over(self) -> None:
        """Drop every edit."""
        self._enter(self._first)
        case = self._first_case
        if case and self.engine in (case.engine, warm.spec_of(case.build)):
            self._show(case, cuttable=not case.skipped)

    def close(self) -> None:
        """Stop the engines that widgets have started. They start again when next needed."""
        warm.close_all()
        super().close()

    def __del__(self) -> None:
        Widget.close(self)  # the engines are shared, so they outlive a playground that is merely dropped

    def requests(self) -> dict[str, Callable[..., object]]:
        return {"replay": self._replay_or_ask, "save": self.save, "start_over": self.start_over}

    def static_text(self, state: Json) -> Markup:
        return fragment("static_playground", form=state, engine=state["engine"])

    def saved_state(self) -> Json:
        return self._redactor().value(super().saved_state())

    def keep(self, by_page: bool = False) -> None:
        """The notebook's output goes when its cell runs again, so edits are also kept in the cache."""
        super().keep(by_page)
        if self._draft == self._kept:  # so one that a reload brings back leaves a newer one's draft alone
            return
        with suppress(WorkbenchError, OSError):
            if self._draft == self._shown:
                self._draft_path.unlink(missing_ok=True)
            else:
                write_atomically(self._draft_path, msgspec.json.encode(self._draft_to_keep()))
            self._kept = self._draft

    def announce(self) -> None:
        if not self._is_shown:
            self._shown = self._kept = self._draft
        super().announce()

    def greet(self, lacks_state: bool = False) -> None:
        if self._draft == self._shown:
            with suppress(OSError, msgspec.DecodeError):
                self._take_up(msgspec.json.decode(self._draft_path.read_bytes(), type=_Draft))
        super().greet(lacks_state)

    def _redactor(self) -> Redactor:
        """The boxes may be half typed, so no fixture can be asked for its keys."""
        model = (self.model != self._first.form.model and find_model(self.model)) or self._model
        writers = [model, *call_writers(self.raw)]  # until a replay, the model box may be that of another paste
        readers = {(each, each.generation_prompt(thinking)) for each in writers for thinking in (True, False)}
        return Redactor(self._draft, [arguments_in(self.raw, *reader) for reader in readers])

    def _replay_or_ask(self) -> None:
        """Output is called a model's mistake only once the reader has agreed that this model wrote it."""
        self._drop_result()
        guessed = self._follow_output()
        if guessed and guessed.is_off_format and "model" in self._presets and self._asked_about != self.model:
            self._asked_about = self.model
            self.say(_QUESTION.format(self.model))
        else:
            self.replay()

    def _follow_output(self) -> Guess | None:
        presets = self._presets
        if self._fixture and self.raw == self._fixture.raw:  # its own settings are known
            self._fill({box: getattr(self._first.form, box) for box in presets}, presets)
            return None
        guessed = guess(self._form, self._chosen_model(), presets)
        self._fill(msgspec.structs.asdict(guessed.form), presets)
        return guessed if presets & {"model", "thinking"} else None

    def _fill(self, boxes: Json, presets: frozenset[str]) -> None:
        with self.hold_sync():
            for box, value in boxes.items():
                setattr(self, box, value)
        self._presets = presets

    def _chosen_model(self) -> Model:
        return self._model if self.model == self._first.form.model else load_model(self.model.strip(), self._hub)

    def _draft_to_keep(self) -> _Draft:
        draft = self._draft
        masked = self._redactor().value(draft)
        boxes = tuple(box for box in Form.__struct_fields__ if getattr(masked.form, box) != getattr(draft.form, box))
        unedited = tuple(box for box in boxes if getattr(draft.form, box) == getattr(self._shown.form, box))
        starred = tuple(box for box in boxes if box not in unedited)
        strategies = () if "raw" in starred else draft.strategies  # stars make other tokens
        return msgspec.structs.replace(masked, strategies=strategies, unedited=unedited, has_stars=bool(starred))

    def _take_up(self, draft: _Draft) -> None:
        form = msgspec.structs.replace(draft.form, **{box: getattr(self._shown.form, box) for box in draft.unedited})
        self._enter(msgspec.structs.replace(draft, form=form))
        self._kept = self._draft
        remark = ", with stars in place of its keys" if draft.has_stars else ""
        self.say(f"Your last edit is back{remark}. Start over drops it.")

    @property
    def _form(self) -> Form:
        return Form(self.raw, self.model, self.tools, self.thinking, self.truncated, self.expected)

    @property
    def _chunkings(self) -> tuple[str, ...]:
        return self._strategies.get((self.raw, self.model), ())

    @property
    def _draft(self) -> _Draft:
        return _Draft(self._form, self.engine, self.name, self._chunkings, self._presets)

    @property
    def _draft_path(self) -> Path:
        """One for each notebook, and in it for each thing that a playground starts from."""
        identity = msgspec.json.encode([str(Path.cwd()), os.environ.get("JPY_SESSION_NAME"), self._shown.form])
        return cache_dir() / "drafts" / f"{hashlib.sha256(identity).hexdigest()[:32]}.json"

    def _enter(self, draft: _Draft) -> None:
        self._strategies = {(draft.form.raw, draft.form.model): draft.strategies}
        engine = draft.engine if draft.engine in self.engines else self._first.engine
        self._fill(msgspec.structs.asdict(draft.form) | {"name": draft.name, "engine": engine}, draft.presets)
        self._drop_result()

    def _drop_result(self) -> None:
        self.case = self._replayed = None
        self.news = {}
        self.stepper.clear()

    def _entered(self) -> tuple[Fixture, Tokenization]:
        """The fixture that it opened on stays whole until it is edited, and keeps its tokens while its text stands."""
        form, first, opened = self._form, self._first.form, self._fixture
        request = opened.request if opened else None
        fixture = opened if opened and form == first else fixture_of(form, self._chosen_model(), request)
        fixture = replace(fixture, strategies=self._chunkings)
        if opened is None or (fixture.raw, form.model) != (opened.raw, first.model):
            return fixture, tokenize(fixture, self._hub)
        fixture = replace(fixture, tokenizer=opened.tokenizer, token_ids=opened.token_ids)
        recorded = self._first_case.tokenization if self._first_case else None
        return fixture, recorded or tokenize(opened, self._hub)

    def _engine(self) -> Engine:
        label, own = self._own_engine
        return own() if self.engine == label else warm.warm(self.engine, hub=self._hub)

    def _show(self, case: Case, cuttable: bool) -> None:
        own = next((name for name in self._chunkings if name.startswith(_CUTS)), None)
        self.case, self._replayed = case, (self._form, self.engine)
        with self.stepper.hold_sync():
            self._is_showing_cuts = True
            self.stepper.cuts = [int(cut) for cut in own.removeprefix(_CUTS).split(",")] if own else []
            self._is_showing_cuts = False
            self.stepper.show(case, own if own in case.parses else None, cuttable=cuttable)

    def _cut(self, change: traitlets.Bunch) -> None:
        """The clicked cuts take the place of the first chunking by cuts. They are of the text that was replayed."""
        if self._is_showing_cuts or self._replayed is None:
            return
        form, _ = self._replayed
        strategies = list(self._strategies.get((form.raw, form.model), ()))
        if old := next((name for name in strategies if name.startswith(_CUTS)), None):
            strategies.remove(old)
        if change.new:
            strategies.insert(0, _CUTS + ",".join(map(str, sorted(change.new))))
        self._strategies[form.raw, form.model] = tuple(dict.fromkeys(strategies))
        with self.reporting():
            self.replay()

    @traitlets.observe(*Form.__struct_fields__, "engine")
    def _edited(self, change: traitlets.Bunch) -> None:
        self._presets -= {change.name}
        self.stepper.stale = self._replayed not in (None, (self._form, self.engine))

    def _ipython_display_(self) -> None:
        super()._ipython_display_()
        display(self.stepper)  # type: ignore[no-untyped-call]


def playground(
    start: Case | Fixture | str = "",
    *,
    model: ModelSource | None = None,
    tools: list[Json] | Json | None = None,
    engine: str | type | LiveEngine | None = None,
    folder: str | Path = "my-fixtures",
    hub: str | Path | None = None,
) -> Playground:
    """Edit a model's output, replay it, cut its stream where you click, and save it as a fixture.

    Args:
        start: A case, a fixture, or raw output.
        model: For raw output, whose it is: a `Model`, or any source that `wb.model` takes.
            The default is the known model whose format reads it best.
        tools: For raw output, the tools on offer or the whole request. The default is what its calls imply.
        engine: A name, a parser class or a warm engine. The default is the one that showed the case, or else Ollama.
        folder: Where fixtures are saved.
        hub: A folder of tokenizers and templates.
    """
    hub = hub_folder(hub)
    if isinstance(start, str):
        presets = PRESETS - {box for box, given in (("model", model), ("tools", tools)) if given}
        model = load_model(model or _FIRST_MODEL, hub)
        choice = _first_engine(engine or "ollama", hub)
        return Playground(Form(start, model.repo, pretty(tools or [])), model, choice, Path(folder), hub, presets)
    fixture = start.fixture if isinstance(start, Case) else start
    if fixture is None:
        raise InputError(f"The fixture of {start!r} was not loaded. Load its run with `fixtures=`.")
    if engine is None and isinstance(start, Case) and warm.can_replay(start):
        choice = _engine_of(start, hub)
    else:
        choice = _first_engine(engine or engine_seen_on(fixture) or "ollama", hub)
    return Playground(start, fixture.model, choice, Path(folder), hub)


def _first_engine(engine: str | type | LiveEngine, hub: Path | None) -> tuple[str, Callable[[], Engine]]:
    if isinstance(engine, LiveEngine):
        return f"{engine.engine.name} (yours)", lambda: engine.engine
    started = warm.warm(engine, hub=hub)
    return engine if isinstance(engine, str) else engine.__name__, lambda: started


def _engine_of(case: Case, hub: Path | None) -> tuple[str, Callable[[], Engine]]:
    label = None if engine_behind(case.build) else warm.spec_of(case.build)
    return label or case.engine, lambda: warm.engine_of(case, hub)
