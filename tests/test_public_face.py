"""The public names, as an editor and a type checker see them in the installed wheel."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

import workbench as wb

ROOT = Path(__file__).parents[1]
PROGRAM = (ROOT / "tests/every_call.py").read_text()


@pytest.fixture(scope="module")
def type_check(tmp_path_factory):
    """A function from a program to what `mypy --strict` says of it, where only the wheel provides the package."""
    folder = tmp_path_factory.mktemp("wheel")
    uv = find_uv_bin()
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder / "env"], check=True, cwd=folder)
    python = folder / "env/bin/python"
    subprocess.run([uv, "pip", "install", "-q", "--python", python, "--no-deps", ROOT], check=True, cwd=folder)

    def check(program):
        (folder / "program.py").write_text(program)
        command = [sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "program.py"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout

    return check


def test_a_program_that_calls_every_name_passes_mypy(type_check):
    assert set(re.findall(r"\bwb\.(\w+)", PROGRAM)) == set(wb.__all__)
    assert type_check(PROGRAM).startswith("Success")


def test_a_misspelt_keyword_or_name_fails_mypy(type_check):
    said = type_check(PROGRAM.replace("tool_parser=", "tool_praser=").replace("wb.sweep(", "wb.swep("))
    assert 'Unexpected keyword argument "tool_praser"' in said
    assert 'has no attribute "swep"' in said


@pytest.mark.parametrize("name", wb.__all__)
def test_each_argument_is_documented(name):
    thing = getattr(wb, name)
    assert thing.__doc__
    if name != "WorkbenchError":
        documented = re.findall(r"^ {4}\**(\w+): ", inspect.getdoc(thing), re.MULTILINE)
        assert sorted(documented) == sorted(inspect.signature(thing).parameters)


def test_importing_the_package_loads_none_of_it():
    program = "import sys, workbench; print([name for name in sys.modules if name.startswith('workbench.')])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
