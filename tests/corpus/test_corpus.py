"""Loading fixtures as people save them, their tokens, and saving new ones."""

import json
from dataclasses import replace

import pytest
from helpers import GLM, call, fixture_of, glm_call, write_lines

import workbench as wb
from workbench.corpus.record import to_record
from workbench.corpus.saving import save_fixture
from workbench.corpus.script import script_for
from workbench.corpus.tokens import tokenize
from workbench.errors import InputError
from workbench.formats.models import model_named
from workbench.models.templates import find_template

RECORD = to_record(fixture_of(glm_call("a\r\n\u2028 b ")))
LINE = json.dumps(RECORD, ensure_ascii=False)


@pytest.mark.parametrize(
    "text",
    [f"\ufeff{LINE}\r\n", f"\n\n{LINE}\n \n", LINE, f"[{LINE}]", json.dumps(RECORD, indent=2).replace("\n", "\r\n")],
)
def test_any_layout_gives_the_same_record(tmp_path, text):
    (path := tmp_path / "a.jsonl").write_bytes(text.encode())
    assert [to_record(fixture) for fixture in wb.load_fixtures(path)] == [RECORD]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (LINE[:-20], "not valid JSON"),
        (LINE, "is also at"),
        ("17", "not of type 'object'"),
        (json.dumps(RECORD | {"id": "glm/b", "spec_version": "1.0"}), "spec_version '1.0' is not one"),
        (json.dumps(RECORD | {"id": "glm/b", "raw_output": "\ud800"}), "surrogate"),
        (json.dumps(RECORD | {"id": "kimi/b"}), "must start with 'glm/'"),
        (
            json.dumps(RECORD | {"id": "glm/b", "expected_error": {"reason": "r", "accept": ["exception"]}}),
            "exactly one",
        ),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_record_is_named_by_file_and_line(tmp_path, second, words):
    (path := tmp_path / "a.jsonl").write_text(f"{LINE}\n\n{second}\n")
    with pytest.raises(InputError, match=rf"a\.jsonl:3: .*{words}"):
        wb.load_fixtures(path)


def test_another_encoding_is_named(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(LINE, encoding="utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        wb.load_fixtures(path)


def test_unknown_names_get_a_hint():
    with pytest.raises(InputError, match="Did you mean glm/glm47--one-call"):
        wb.load_fixtures(id="glm/glm47--one-cal")
    with pytest.raises(InputError, match=r"Use one of .*deepseek, gemma4"):
        wb.load_fixtures(family="qwen")


def test_later_specs_load_and_say_how_the_output_ended(tmp_path):
    cut = RECORD | {"spec_version": "0.2", "finish": {"reason": "length"}, "assumes": ["stop_token_ignored"]}
    ended = RECORD | {"id": "glm/b", "spec_version": "0.7", "finish": {"reason": "stop", "token": "<|user|>"}, "new": 1}
    fixtures = wb.load_fixtures(write_lines(tmp_path / "a.jsonl", cut, ended))
    stops = [script_for(fixture, tokenize(fixture)).stop for fixture in fixtures]
    assert [stop and stop.text for stop in stops] == [None, "<|user|>"]


def test_validate_lists_what_loading_lets_pass(tmp_path):
    saved = save_fixture(fixture_of(glm_call("a")), None, "fine", tmp_path)
    assert wb.validate(tmp_path).problems == []
    wrong = {"id": "glm/b", "tools": [], "raw_output": "a<|user|>", "tokenizer": {"repo": GLM, "revision": "0" * 40}}
    write_lines(tmp_path / "glm/more.jsonl", to_record(saved) | wrong)
    problems = " ".join(wb.validate(tmp_path).problems)
    assert all(words in problems for words in ("not among its tools", "must end before", "neither the pinned"))


def test_token_sources_in_order(tmp_path, public):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    [ours] = wb.load_fixtures(id="glm/glm47--split-characters")
    stored = tokenize(ours)
    assert (stored.source, [token.id for token in stored.tokens]) == ("pieces", to_record(ours)["output_token_ids"])

    guessed = tokenize(theirs := public["glm/glm47-single-call"])
    assert guessed.source == "approximate"
    assert b"".join(token.data for token in guessed.tokens) == theirs.raw.encode()
    assert "<arg_key>" in [token.text for token in guessed.tokens if token.kind == "added"]

    tiny = Tokenizer(models.BPE({char: id for id, char in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tiny.pre_tokenizer, tiny.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    (tmp_path / GLM).mkdir(parents=True)
    tiny.save(str(tmp_path / GLM / "tokenizer.json"))
    encoded = tokenize(fixture_of("é"), tmp_path)
    assert (encoded.source, [token.data for token in encoded.tokens]) == ("hub folder", [b"\xc3", b"\xa9"])
    # Recorded ids that this tokenizer does not spell are never replaced by its own encoding.
    assert tokenize(theirs, tmp_path).source == "approximate"


def test_templates_are_found_by_hash_and_others_are_stand_ins(tmp_path):
    model = model_named(GLM)
    assert find_template(model).describe() == {
        "source": "trl 1.21.0",
        "sha256": model.template_sha256,
        "stand_in": False,
    }
    (tmp_path / GLM).mkdir(parents=True)
    (tmp_path / GLM / "chat_template.jinja").write_text("mine")
    assert find_template(model, tmp_path).describe()["stand_in"]


def test_pasted_output_is_read_not_guessed():
    assert fixture_of(glm_call(" a\r\n") + "<|observation|>\n").raw == glm_call(" a\r\n")
    assert "x-ending-unknown" in fixture_of(glm_call("a")[:-15]).tags
    broken = "text\n<tool_call>write<arg_value>a</arg_value></tool_call>"
    assert fixture_of(broken).expected_error.reason.startswith("Off format: expected <arg_key>")
    assert fixture_of(broken, expected={"tool_calls": [call("a")]}).expected.tool_calls[0].name == "write"
    with pytest.raises(InputError, match="format of model 'gpt-9' is unknown"):
        fixture_of("a", "gpt-9")


def test_saved_fixtures_keep_their_tokens_and_cuts(tmp_path):
    originals = wb.load_fixtures(id=["glm/glm47--split-characters", "glm/glm53--one-call"])
    for number, fixture in enumerate(originals):
        save_fixture(replace(fixture, strategies=("cuts:2",)), tokenize(fixture), f"n{number}", tmp_path)
    loaded = wb.load_fixtures(tmp_path)
    assert [tokenize(fixture) for fixture in loaded] == [tokenize(fixture) for fixture in originals]
    assert (loaded[0].strategies, wb.validate(tmp_path).problems) == (("cuts:2",), [])
    with pytest.raises(InputError, match="not among its tools"):
        save_fixture(fixture_of("Hi", expected={"tool_calls": [call() | {"name": "other"}]}), None, "other", tmp_path)
    with pytest.raises(InputError, match="already has"):
        save_fixture(originals[0], None, "n0", tmp_path)
