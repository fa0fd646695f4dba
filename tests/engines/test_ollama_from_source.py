"""An Ollama that `go build` made, which has no version and none of llama.cpp's programs."""

import os
import shutil

import pytest
from helpers import workbench

import workbench as wb
from workbench.engines.ollama.build import check_programs
from workbench.errors import InputError, WorkbenchError

COMMIT = "fb30760" + "0" * 33


def program(path, says, stamps=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{says}'\nexit\n{stamps}")
    path.chmod(0o755)
    return path


def build_of(folder, day=None, version="0.0.0"):
    stamps = f"build\tvcs.revision={COMMIT}\nbuild\tvcs.time={day}T01:48:22Z\n" if day else ""
    binary = program(folder / "bin/ollama", f"Warning: client version is {version}", stamps)
    return wb.engine("ollama", bin=binary).engine.build()


def test_it_is_named_by_its_commit_or_else_its_hash(tmp_path):
    build = build_of(tmp_path, "2026-08-22")
    assert (build.version, build.commit, str(build.date)) == ("0.0.0+fb30760", COMMIT, "2026-08-22")
    unstamped = build_of(tmp_path)
    assert unstamped.version == f"0.0.0+{unstamped.own_code[:7]}"


@pytest.mark.parametrize("old", [{"day": "2025-11-10"}, {"version": "0.12.10"}])
def test_one_from_before_logprobs_is_still_refused(tmp_path, old):
    with pytest.raises(WorkbenchError, match="has no logprobs"):
        build_of(tmp_path, **old)


@pytest.mark.parametrize("folder", ["lib/ollama", "bin/build/lib/ollama"])
def test_its_llama_server_is_recorded(tmp_path, folder):
    program(tmp_path / folder / "llama-server", "version: 9222 (abc1234)")
    assert build_of(tmp_path).details["llama_server"] == "9222"


def test_only_an_error_about_the_programs_stops_a_run(tmp_path):
    check_programs(tmp_path / "bin/ollama", "llama-server process has terminated: out of memory")
    for error in ("llama-quantize binary not found (checked: /a)", "error: invalid argument: --load-mode"):
        with pytest.raises(InputError, match=f"llama-server and llama-quantize.* into {tmp_path}/lib/ollama"):
            check_programs(tmp_path / "bin/ollama", error)


@pytest.mark.parametrize("missing", ["llama-server", "llama-quantize"])
def test_the_real_one_says_what_must_lie_beside_it(tmp_path, missing):
    variable = "WORKBENCH_TEST_OLLAMA"
    binary = os.environ.get(variable) or pytest.skip(f"{variable} names no Ollama that was built from source")
    (tmp_path / "bin").mkdir()
    shutil.copy(binary, tmp_path / "bin/ollama")
    programs = f"{os.path.realpath(binary)}/../../lib/ollama"
    ignored = shutil.ignore_patterns(missing)
    shutil.copytree(os.path.normpath(programs), tmp_path / "lib/ollama", copy_function=os.symlink, ignore=ignored)
    done = workbench("explain", "glm/glm47--one-call", "--engine", "ollama", "--bin", "bin/ollama", cwd=tmp_path)
    assert done.returncode == 2 and f"{missing} binary not found" in done.stderr and "Try again" not in done.stderr
