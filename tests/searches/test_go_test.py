"""The Go test of a report on Ollama. It is run where WORKBENCH_TEST_OLLAMA_SOURCE names a checkout."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import GLM, fixture_of, glm_call

import workbench as wb
from workbench.engines.ollama.setup import _PARSER_FILES, Setup
from workbench.errors import InputError

HOSTILE = '`"\\`); panic("x") /* {{ 1 / 0 }} \u2028\u202e\ufeff\x1b\r 😀\U000e0001 <'


@pytest.fixture(scope="module")
def ollama():
    with wb.engine("ollama@0.24.0") as warm:
        yield warm


@pytest.fixture
def checkout():
    variable = "WORKBENCH_TEST_OLLAMA_SOURCE"
    return Path(os.environ.get(variable) or pytest.skip(f"{variable} names no checkout of Ollama"))


@pytest.fixture
def go_test(checkout, tmp_path):
    """Gives what `go test` prints with these files laid over the checkout, which stays as it is."""

    def run(files):
        replaced = {}
        for name, text in files.items():
            replaced[str(checkout / name)] = str(copy := tmp_path / f"overlay_{Path(name).name}")
            copy.write_text(text)
        (tmp_path / "overlay.json").write_text(json.dumps({"Replace": replaced}))
        package = f"./{Path(next(iter(files))).parent}"
        command = ["go", "test", "-overlay", tmp_path / "overlay.json", package, "-v", "-run", "Regression[0-9A-F]"]
        done = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
        assert "=== RUN" in done.stdout, done.stderr
        return done.stdout

    return run


def written(subject, engine, folder):
    wb.bug_report(subject, engine, seconds=0, test=folder / "a_test.go")
    return (folder / "a_test.go").read_text()


def test_it_fails_in_ollamas_tree_and_passes_on_a_mended_parser(ollama, checkout, go_test, tmp_path):
    test = {"model/parsers/a_test.go": written("glm/glm47--exponents", ollama, tmp_path)}
    assert "calls mismatch" in go_test(test)
    source = (checkout / "model/parsers/qwen3coder.go").read_text()
    mended = source.replace("if f == math.Trunc(f) {", "if f == math.Trunc(f) && math.Abs(f) < 1<<63 {")
    assert "--- FAIL" not in go_test(test | {"model/parsers/qwen3coder.go": mended})


def test_it_shows_the_rounding_that_follows_the_parser(ollama, go_test, tmp_path):
    printed = go_test({"model/parsers/a_test.go": written("glm/glm47--big-integer", ollama, tmp_path)})
    assert "calls mismatch" in printed and "9007199254740992" in printed


def test_a_go_template_gets_a_test_in_tools(ollama, go_test, tmp_path):
    text = written("qwen3-hermes/qwen3--big-integer", ollama, tmp_path)
    assert text.startswith("package tools") and "9007199254740992" in go_test({"tools/a_test.go": text})


def test_it_tells_values_that_look_alike(ollama, go_test, tmp_path):
    text = written("glm/glm47--exponents", ollama, tmp_path)
    want = next(line for line in text.split("\n") if "want:" in line)
    for wanted, got in [("1", "1"), ("1e-07", "1e-7"), ("1.0", "1"), ("true", "1"), ("false", "0")]:
        changed = text.replace(want, f"want: `[{wanted}]`,").replace("string(sent))", f"`[{got}]`)")
        assert ("--- FAIL" in go_test({"model/parsers/a_test.go": changed})) == (wanted not in ("1", "1e-07"))


def test_model_output_stays_data(ollama, go_test, tmp_path):
    text = written(fixture_of(HOSTILE), ollama, tmp_path)
    assert text.replace("\n", "").replace("\t", "").isprintable()
    # Only the last character differs, so all the others arrived as they were.
    mended = text.replace(' <",\n', '",\n')
    assert "content mismatch" in go_test({"model/parsers/a_test.go": text})
    assert "--- FAIL" not in go_test({"model/parsers/a_test.go": mended})


@pytest.mark.skipif(not shutil.which("gofmt"), reason="Go is not installed")
@pytest.mark.parametrize("subject", ["glm/glm47--exponents", "qwen3-hermes/qwen3--big-integer", fixture_of(HOSTILE)])
def test_gofmt_has_nothing_to_change(ollama, subject, tmp_path):
    text = written(subject, ollama, tmp_path)
    assert subprocess.run(["gofmt"], input=text, capture_output=True, text=True).stdout == text


def test_the_parsers_files_exist(checkout):
    files = [file for name in (*_PARSER_FILES, "harmony", "") for file in Setup("", name).source_files]
    assert [file for file in files if not (checkout / file).is_file()] == []


def test_it_is_not_said_to_have_run(ollama, tmp_path, capfd):
    written("glm/glm47--exponents", ollama, tmp_path)
    printed = capfd.readouterr().err
    assert "It has not been run" in printed and "fails" not in printed


def test_none_is_written_for_a_fault_of_an_endpoint(tmp_path):
    with wb.engine("ollama@0.24.0", api="responses") as ollama, pytest.raises(InputError, match="in the endpoint"):
        written(fixture_of("Sure." + glm_call("hi"), GLM), ollama, tmp_path)
    assert list(tmp_path.iterdir()) == []
