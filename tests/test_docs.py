"""The manual's commands and snippets run, its links lead somewhere, and our notebooks run through papermill."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from workbench.views.notebooks import execute

ROOT = Path(__file__).parents[1]
PAGES = sorted((ROOT / "docs").glob("*.md"))
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_a_pages_blocks_run(page, tmp_path):
    blocks = BLOCK.findall(page.read_text())
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, program in (("sh", ["bash", "-e", "-c"]), ("python", [sys.executable, "-c"])):
        code = "\n".join(code for kind, code in blocks if kind == language)
        done = subprocess.run([*program, code], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_links_lead_somewhere():
    for page in [*PAGES, *ROOT.glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                page,
                anchor,
            )


def test_the_api_reference_is_what_the_docstrings_say():
    reference = runpy.run_path(str(ROOT / "scripts/write_api_reference.py"))["reference"]
    assert (ROOT / "docs/api.md").read_text() == reference(), "run scripts/write_api_reference.py"


def test_the_architecture_page_shows_the_real_main_function_and_a_short_way_to_the_stepper():
    page, package = (ROOT / "docs/architecture.md").read_text(), ROOT / "workbench"
    [shown] = re.findall(r"```py\n(def replay_case.*?)```", page, re.DOTALL)
    assert shown in (package / "runs/replay.py").read_text()
    files = re.findall(r"^\| `(.*?)` ", page.partition("## From a fixture")[2].partition("\n## ")[0], re.MULTILINE)
    assert files[-1] == "views/stepper.py"
    assert sum(len((package / file).read_text().splitlines()) for file in files) < 2500


def test_committed_notebooks_have_no_outputs():
    notebooks = [nbformat.read(path, 4) for path in (ROOT / "notebooks").rglob("*.ipynb")]
    assert len(notebooks) >= 13
    assert not any(cell.get("outputs") for notebook in notebooks for cell in notebook.cells)


@pytest.mark.parametrize(
    ("name", "parameters", "shows"),
    [
        ("investigate", {}, "dropped-whitespace"),
        ("matrix", {}, "Engines disagree"),
        ("compare", {}, "ollama-0.17.7 → ollama-0.24.0"),
        ("report", {}, "Tool calls on ollama 0."),
    ],
)
def test_papermill_runs_the_notebook(name, parameters, shows, tmp_path):
    notebook = execute(f"{name}.ipynb", parameters, tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert shows in "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert "Traceback" not in "".join(output.get("text", "") for output in outputs)
