"""From what a user gives to a model. A chat template at hand decides its format, and only without one does the name."""

import re
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import Path

import msgspec

from workbench.corpus.reading_back import not_understood
from workbench.corpus.render import Inexpressible, express
from workbench.corpus.scenarios import our_scenarios
from workbench.errors import InputError
from workbench.files import notify
from workbench.formats.learning.learn import Learned, learn
from workbench.formats.learning.probes import NotLearned
from workbench.formats.models import (
    Model,
    Template,
    find_model,
    known_model,
    like,
    model_named,
    models,
    repo_named,
)
from workbench.models import model_files
from workbench.models.downloads import NotOnHub
from workbench.models.gguf_file import is_gguf
from workbench.models.model_files import ModelFiles
from workbench.models.vocabulary import open_vocabulary
from workbench.parser.patterns import markers_in
from workbench.trace import Token

ModelSource = str | Path | Model
_HUB_ID = re.compile(
    r"(?:https://huggingface\.co/)?(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>\w[\w./-]*))?/?", re.ASCII
)
_FILE_SUFFIXES = (".jinja", ".jinja2", ".j2", ".gguf", ".json")
_WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth")
# Each of these stands for the folder that it is in.
_FOLDER_FILES = ("tokenizer_config.json", "chat_template.json", "tokenizer.json", "config.json")
# A projector for images has no metadata of use, and of a model in parts only the first has any.
_NOT_A_MODELS_START = re.compile(r"mmproj|-(?!00001)\d{5}-of-\d{5}\.gguf$")
_USUAL_BOS, _USUAL_EOS = "<s>", "</s>"  # for a template that names them, where nothing says what they are
_loaded: dict[str, Model] = {}


def load_model(source: ModelSource, hub: Path | None = None, like: str | Model | None = None) -> Model:
    """The model of a known name, a Hub id, a folder, a GGUF, a template or `ollama:NAME`.

    `like` names a known model whose format it writes, in place of what its template or its name would say.
    """
    if isinstance(source, Model):
        return source
    name = str(source)
    if not name:
        raise InputError("The model's name is empty. Give a name, a Hub id, a folder, a .gguf or a .jinja template.")
    if name.startswith("ollama:"):
        return from_files(model_files.in_ollama(name.removeprefix("ollama:")), like)
    path = Path(name).expanduser()
    looks_like_a_path = name.endswith(_FILE_SUFFIXES) or name.startswith(("/", ".", "~"))
    if isinstance(source, Path) or looks_like_a_path or path.exists():
        return from_files(_files_at(path), like)
    hub_id = _HUB_ID.fullmatch(name)
    if not hub_id or known_model(name) or (hub and (hub / name).is_dir()):
        return from_files(ModelFiles(name, None), like) if like else identify(name, hub)
    try:
        files = model_files.on_hub(hub_id["repo"], hub_id["revision"] or "main")
    except NotOnHub as error:
        if not like and not find_model(name):
            raise
        notify(f"{error} Until then its format is taken from {'`like`' if like else 'its name'}.")
        return from_files(ModelFiles(name, None), like) if like else model_named(name)
    return from_files(files, like)


def identify(name: str, hub: Path | None) -> Model:
    """The model that a request names. Such a name may come from a stranger, so it is never a path or a download."""
    if hub and not known_model(name) and _HUB_ID.fullmatch(name) and (hub / name).is_dir():
        return from_files(model_files.in_folder(hub / name, name, "hub folder"))
    return model_named(name)


def _files_at(path: Path) -> ModelFiles:
    if not path.exists():
        raise InputError(f"There is no model at {path}. Give a model's folder, a .gguf or a .jinja template.")
    if path.name in _FOLDER_FILES:
        path = path.parent
    elif path.suffix == ".json" and not path.is_dir():
        return model_files.in_config(path)
    elif path.suffix in _WEIGHTS_SUFFIXES:
        raise InputError(f"{path} holds only weights. Give the folder that has the model's template and tokenizer.")
    if not path.is_dir():
        if path.suffix == ".gguf" or is_gguf(path):
            return model_files.in_gguf(path, path.stem)
        return model_files.in_template(path)
    folder = path.resolve()
    files = model_files.in_folder(folder, f"{folder.parent.name}/{folder.name}", "model folder")
    ggufs = sorted(file for file in folder.glob("*.gguf") if not _NOT_A_MODELS_START.search(file.name))
    if files.template is None and len(ggufs) > 1:
        names = ", ".join(file.name for file in ggufs)
        raise InputError(f"{path} holds several GGUFs, whose templates may differ: {names}. Give one of them.")
    if files.template is None and ggufs:
        return model_files.in_gguf(ggufs[0], ggufs[0].stem)
    return files if repo_named(files.name) == files.name else replace(files, name=folder.name)


def from_files(files: ModelFiles, stated: str | Model | None = None) -> Model:
    """The same files give the same value, since engines tell models apart by identity."""
    key = repr((files, stated))
    if key not in _loaded:
        is_from_elsewhere = files.template is not None and files.template.source != "Hugging Face Hub"
        if is_from_elsewhere and "/" in files.name and known_model(files.name):
            # The known names stand for the pinned files, so other files of that name get another owner.
            files = replace(files, name=files.name.partition("/")[2])
        _loaded[key] = _proven(_with_own_files(_with_format(files, stated), files))
    return _loaded[key]


def _with_format(files: ModelFiles, stated: str | Model | None) -> Model:
    if stated:
        base = stated if isinstance(stated, Model) else model_named(stated)
        return like(base.original, files.name, "stated", files.template)
    cause = "has no chat template"
    if files.template:
        for model in _likeliest_first(files.name):
            if model.template_sha256 == files.template.sha256:
                return like(model, files.name, "template", files.template)
        try:
            learned = learn(files.template.text, files.bos or _USUAL_BOS, files.eos or _USUAL_EOS)
            return _known_alike(learned, files.name, files.template) or learned_model(learned, files)
        except NotLearned as error:
            cause = f"has a chat template from which no format can be learned: {error}"
    # Ollama's models often have only a Go template, and its parser then tells the format.
    parser = files.ollama.get("parser")
    for model in _likeliest_first(files.name) if parser else ():
        if parser in model.engines.get("ollama", {}).values():
            return like(model, files.name, "stated")
    guess = find_model(files.name)
    if guess and (files.template is None or files.ollama):
        return like(guess.original, files.name, "guess")
    step = "Give the template that it uses with tools as a .jinja file, or name a known model of the same format."
    raise InputError(f"{files.name} {cause}. {step}")


def _likeliest_first(name: str) -> list[Model]:
    def likeness(model: Model) -> tuple[bool, float]:
        similarity = SequenceMatcher(None, name.lower(), model.repo.lower()).ratio()
        return bool(re.search(model.like, name.lower())), similarity

    return sorted(models(), key=likeness, reverse=True)


def _known_alike(learned: Learned, name: str, template: Template) -> Model | None:
    """A known format also reads what models write and templates do not, and we know its engines' parsers."""
    probes = [scenario for scenario in our_scenarios() if scenario.name in ("one-call", "numbers-and-booleans")]
    for model in _likeliest_first(name):
        starts_alike = (learned.prompt, learned.thinking_prompt) == (model.prompt, model.thinking_prompt)
        if not starts_alike or learned.stops[0] not in (*model.stops, _USUAL_EOS):
            continue
        history = msgspec.structs.replace(model.history, dialect=learned.history.dialect)
        candidate = replace(like(model, name, "template", template), thinks=learned.thinks, history=history)
        try:
            for scenario in probes:
                express(scenario.message_for(candidate), scenario.tools, candidate)
        except Inexpressible:
            continue
        if not not_understood(candidate):
            return candidate
    return None


def learned_model(learned: Learned, files: ModelFiles) -> Model:
    """Without a vocabulary, each marker counts as one token, and those that frame a turn as special ones."""
    assert files.template
    bos = files.bos or (_USUAL_BOS if "bos_token" in files.template.text else None)
    framing = [*learned.stops, *markers_in(learned.history.header), *filter(None, [bos])]
    whole = [marker for marker in learned.markers if markers_in(marker) == [marker]]
    tokens = [
        Token(text.encode(), None, "special" if text in framing else "added")
        for text in dict.fromkeys([*framing, *whole])
    ]
    model = Model(
        family="",
        family_name=files.name,
        repo=repo_named(files.name),
        revision="",
        variant="learned",
        tokens=tuple(tokens),
        bos=bos,
        template_sha256=files.template.sha256,
        basis="learned",
        template=files.template,
        **vars(learned),
    )
    is_taken = any(known.family == model.label for known in models())
    return replace(model, family=f"{model.label}-own" if is_taken else model.label)


def _with_own_files(model: Model, files: ModelFiles) -> Model:
    """What a model's own files say wins over what we know of its format."""
    engines = model.engines | {"ollama": files.ollama} if files.ollama else model.engines
    model = replace(model, engines=engines, tokenizer_config=model.tokenizer_config | files.tokenizer_config)
    model = _with_architecture(model, files.config)
    if files.vocabulary:
        return _with_vocabulary(model, files, files.vocabulary)
    # Only a hub folder lends a known model's tokenizer. Elsewhere, the same format does not mean the same tokens.
    borrows = files.template is None or files.template.source == "hub folder"
    return model if borrows else replace(model, revision="", mirror=None, token_facts="")


def _with_architecture(model: Model, stated: dict[str, str]) -> Model:
    """config.json and a GGUF name an architecture differently. A known model that has one name tells the other."""
    key = "gguf_architecture" if "gguf_architecture" in stated else "architecture"
    name = stated.get(key, "").replace("gptoss", "gpt-oss")  # Ollama's own spelling
    alike = next((known for known in (model.original, *models()) if name and getattr(known, key) == name), None)
    known = alike or (replace(model, gguf_architecture="") if name else model)
    return replace(
        model,
        architecture=stated.get("architecture", known.architecture),
        model_type=stated.get("model_type", known.model_type),
        gguf_architecture=stated.get("gguf_architecture", known.gguf_architecture),
    )


def _with_vocabulary(model: Model, files: ModelFiles, path: Path) -> Model:
    vocabulary, is_gguf = open_vocabulary(path), "gguf_architecture" in files.config
    listed = [token.text for token in map(vocabulary.token, files.stop_ids) if token]
    listed += filter(None, [files.eos])
    listed += [token.text for token in vocabulary.added() if token.text in files.ollama.get("stop", ())]
    inherited = [stop for stop in model.stops if not (files.stop_ids and stop in model.closing_stops)]
    stops = list(dict.fromkeys([*inherited, *listed]))
    used = " ".join([*stops, *model.markers, model.bos or "", model.template.text if model.template else ""])
    tokens = {token.text: token for token in vocabulary.added() if token.text.strip() and token.text in used}
    # llama.cpp also stops on the usual end-of-turn tokens, whatever a GGUF lists.
    unlisted = [stop for stop in (model.stops[0], model.call_stop) if stop and stop not in listed and not is_gguf]
    unlisted_stop = unlisted[0] if unlisted and files.stop_ids else ""
    are_stops_known = not unlisted or (not files.stop_ids and bool(model.token_facts))
    for text in filter(None, (*stops, model.bos)):
        tokens.setdefault(text, Token(text.encode(), kind="special"))
    model = replace(
        model,
        revision=files.revision,
        mirror=None,
        vocabulary=path,
        byte_level=vocabulary.byte_level,
        tokens=tuple(tokens.values()),
        stops=stops,
        token_facts="its own files" if are_stops_known else "",
        guessed_markers=[],
        unlisted_stop=unlisted_stop,
    )
    # Of a folder's stops, the converter gives a GGUF only the tokenizer's own.
    if in_gguf := [stop for stop in model.closing_stops if stop in (listed if is_gguf else [files.eos])]:
        llamacpp = model.engines.get("llamacpp", {}) | {"stops": in_gguf}
        return replace(model, engines=model.engines | {"llamacpp": llamacpp})
    return model


def _proven(model: Model) -> Model:
    if model.template and model.history.dialect == "llama.cpp":
        notify(f"The template of {model.repo} runs only in llama.cpp. vLLM, SGLang and transformers fail on its calls.")
    if model.basis != "learned":
        return model
    gaps = not_understood(model)
    if "one-call" in gaps:
        raise InputError(
            f"The format of {model.family_name} was not understood: {gaps['one-call']}. "
            "Name a known model of the same format, if there is one."
        )
    if gaps:
        name, reason = next(iter(gaps.items()))
        notify(f"Part of the format of {model.family_name} was not understood, so {len(gaps)} scenarios are left out.")
        notify(f"The first is {name}: {reason}")
    return replace(model, not_understood=gaps)
