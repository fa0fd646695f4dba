import json
import runpy
from pathlib import Path

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE

from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.generate import build_fixtures
from workbench.corpus.record import to_record
from workbench.corpus.tokens import tokenize
from workbench.corpus.validate import validate_fixtures
from workbench.errors import InputError
from workbench.formats.models import model_named
from workbench.models.templates import find_template

TOOL = {"type": "function", "function": {"name": "say", "parameters": {"properties": {"text": {"type": "string"}}}}}

SCRIPT = Path(__file__).parents[2] / "scripts/build_fixtures.py"


def model_folder(folder, like="glm-4.7"):
    """The official template, and a tokenizer of single bytes and the model's markers."""
    model = model_named(like)
    tokenizer = Tokenizer(BPE({char: id for id, char in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens([AddedToken(token.text, special=token.kind == "special") for token in model.tokens])
    folder.mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(find_template(model).text, "utf-8")
    return folder


def scenario_file(path, *scenarios):
    path.write_text(json.dumps({"tools": [TOOL], "scenarios": scenarios}))
    return path


def saying(text, name="hello", **more):
    return {"name": name, "tool_calls": [{"name": "say", "arguments": {"text": text}}], **more}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*.*")}


@pytest.fixture(scope="module")
def glm(tmp_path_factory):
    return model_folder(tmp_path_factory.mktemp("hub") / "me" / "GLM-4.7-tuned")


def test_our_scenarios_for_a_user_s_model(glm, tmp_path):
    built = build_fixtures(glm, tmp_path)
    assert len(built.fixtures) > 50
    assert {(fixture.model.repo, fixture.model.base) for fixture in built.fixtures} == {
        ("me/GLM-4.7-tuned", model_named("glm-4.7"))
    }
    assert {tokenize(fixture).source for fixture in built.fixtures if "lone-byte" not in fixture.id} == {"pieces"}
    assert validate_fixtures([tmp_path]).problems == []
    before = contents(tmp_path)
    build_fixtures(glm, tmp_path)
    assert contents(tmp_path) == before


def test_a_folder_whose_name_does_not_tell(tmp_path):
    folder = model_folder(tmp_path / "my checkpoint (2)", "gemma4")
    scenarios = scenario_file(tmp_path / "mine.json", saying("a $CALL_OPEN b"), saying('<|"|>', "quote"))
    built = build_fixtures(folder, tmp_path / "out", scenarios=scenarios)
    (fixture,) = built.fixtures
    assert fixture.model.base is model_named("gemma4").original
    assert fixture.raw == '<|tool_call>call:say{text:<|"|>a <|tool_call> b<|"|>}<tool_call|>'
    assert [token.text for token in tokenize(fixture).tokens].count("<|tool_call>") == 1  # the mention is spelled out
    assert "off format" in built.skipped["gemma4/my-checkpoint-2--quote"]


def test_other_files_survive_with_their_tokens(glm, tmp_path):
    out, scenarios = tmp_path / "out", tmp_path / "mine.json"
    (first,) = build_fixtures(glm, out, scenarios=scenario_file(scenarios, saying("Ω"))).fixtures
    kept = to_record(first) | {
        "id": "glm/kept",
        "provenance": to_record(first)["provenance"] | {"generator": "mine.py"},
    }
    (out / "glm/kept.jsonl").write_text(json.dumps(kept))
    (out / "glm/strategies.json").write_text('{"format": 1, "strategies": {"glm/kept": ["every:2"]}}')
    build_fixtures(glm, out, scenarios=scenario_file(scenarios, saying("a")))
    build_fixtures(model_folder(tmp_path / "GLM-4.5", "glm-4.5"), out, scenarios=scenarios)
    (survivor,) = load_fixtures([out], ids=["glm/kept"])
    assert (tokenize(survivor).source, survivor.strategies) == ("pieces", ("every:2",))
    assert validate_fixtures([out]).problems == []

    first.path.write_text(json.dumps(kept))
    before = contents(out)
    with pytest.raises(InputError, match="would be lost"):
        build_fixtures(glm, out, scenarios=scenarios)
    assert contents(out) == before


@pytest.mark.parametrize(
    ("scenarios", "words"),
    [
        ([saying("a"), saying("b")], "two scenarios"),
        ([saying("a", offer=["other"])], "uses the tool 'other'"),
        ([saying("a", cut="anywhere")], "not a valid scenarios file"),
        ([saying("a", tags=["Mine"])], "no valid fixture"),
        ([saying("a", cut="in-reasoning")], "no such place"),
        ([saying("a", cut="in-value")], "one token"),
        ([{"name": "empty", "content": "Hi", "cut": "before-end"}], "no such place"),
        ([saying("\ud83d")], "surrogate"),
    ],
)
def test_bad_scenarios(glm, tmp_path, scenarios, words):
    with pytest.raises(InputError, match=words):
        build_fixtures(glm, tmp_path / "out", scenarios=scenario_file(tmp_path / "mine.json", *scenarios))
    assert not (tmp_path / "out").exists()


def test_bad_folders(glm, tmp_path):
    with pytest.raises(InputError, match="no chat template"):
        build_fixtures(tmp_path, tmp_path)
    with pytest.raises(InputError, match="No scenario can be written"):
        build_fixtures(glm, tmp_path, like="gemma4")
    folder = model_folder(tmp_path / "zai-org/GLM-4.7", "glm-4.5")
    with pytest.raises(InputError, match="another chat template"):
        runpy.run_path(str(SCRIPT))["build_corpus"](tmp_path, tmp_path / "out")
    (folder / "tokenizer.json").unlink()
    assert tokenize(build_fixtures(folder, tmp_path / "bare").fixtures[0]).source == "approximate"
