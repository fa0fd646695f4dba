"""The pages and JupyterLab, used in Chromium as a person would."""

import os
import re
import socket
import subprocess
import sys
import time

import httpx
import pytest
from helpers import fixture_of, glm_call, saying, write_lines
from playwright.sync_api import expect

import workbench as wb
from workbench.corpus.record import to_record

expect.set_options(timeout=40_000)
NASTY = '</script><img src=x onerror="document.title=1"> $x$ \x1b[31m\x00 {{7*7}} \u202e'
DRAWN = '</script><img src=x onerror="document.title=1"> $x$ ␛[31m␀ {{7*7}} ‹U+202E›'
NEWLINE = "glm/glm47--trailing-newline"


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    nasty = write_lines(folder / "nasty.jsonl", to_record(fixture_of(glm_call(NASTY + "!"))))
    runs = wb.run(
        ["ollama", saying("x")], id=[NEWLINE, "glm/glm47--answer", "llama/llama33--one-call"], out=folder, jobs=1
    )
    return wb.report(runs + wb.run(saying(NASTY), nasty, out=folder, label="nasty"), out=folder).parent


@pytest.fixture
def page(browser):
    """A page with the network off, which must neither ask for anything nor log an error."""
    page, complaints = browser.new_page(offline=True), []
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or complaints.append(request.url)
    )
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("pageerror", complaints.append)
    yield page
    page.close()
    assert complaints == []


def test_from_the_matrix_to_a_token(reports, page):
    page.goto((reports / "index.html").as_uri())
    page.get_by_label("Only ollama fails").check()
    expect(page.locator(".grid tr:visible")).to_have_count(1)
    page.locator('.matrix a[href="ollama-0.24.0.html#glm"]').click()
    expect(page.locator("#llama")).to_be_hidden()
    page.locator(".case summary", has_text=NEWLINE).click()
    stepper = page.locator(".wb-stepper")
    expect(stepper.locator(".finding.current")).to_contain_text("dropped-whitespace")
    expect(stepper.locator(".strip mark.lost")).to_have_text("↵")
    expect(stepper.locator(".message mark.lost")).to_have_count(2)
    opened = stepper.locator(".counter").inner_text()
    for key in ("Home", "ArrowRight"):
        stepper.press(key)
    expect(stepper.locator(".counter")).to_contain_text("step 1 of")
    expect(stepper.locator(".cell").nth(2)).to_contain_text("write")  # held back
    stepper.press("f")
    expect(stepper.locator(".counter")).to_have_text(opened)
    (chip := stepper.locator(".chip").first).hover()
    expect(chip).to_have_attribute("title", re.compile(r"token 0 · id 151352 · bytes 3c 74"))
    stepper.get_by_label("Beside").select_option("ollama-0.24.0 nonstream")
    expect(stepper.locator(".pane")).to_have_count(2)


def test_model_output_stays_text_in_a_report(reports, page):
    page.goto(next(reports.glob("*nasty.html")).as_uri() + "#glm/pasted")
    expect(page.locator(".wb-stepper .message")).to_contain_text(DRAWN)
    expect(page.locator(".cause pre")).to_contain_text(DRAWN)
    assert (page.locator("img").count(), page.locator("script").count(), page.title()[:4]) == (0, 1, "Tool")


@pytest.fixture
def lab(tmp_path, browser):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    private = {
        f"JUPYTER{name}_DIR": str(tmp_path / name) for name in ("_CONFIG", "_DATA", "LAB_WORKSPACES", "LAB_SETTINGS")
    }
    settings = tmp_path / "LAB_SETTINGS/@jupyterlab/notebook-extension/tracker.jupyterlab-settings"
    write_lines(settings, {"windowingMode": "none"})  # so that cells out of view are in the page too
    flags = [
        "--no-browser",
        "--allow-root",
        f"--port={port}",
        "--IdentityProvider.token=test",
        "--LabApp.news_url=None",
    ]
    flags += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate", "--LabApp.extension_manager=readonly"]
    process = subprocess.Popen(
        [sys.executable, "-m", "workbench", "lab", *flags], cwd=tmp_path, env=os.environ | private
    )
    try:
        for _ in range(600):
            try:
                httpx.get(f"http://127.0.0.1:{port}/api", trust_env=False)
                break
            except httpx.TransportError:
                time.sleep(0.1)
        page = browser.new_page(viewport={"width": 1400, "height": 1100})
        page.goto(f"http://127.0.0.1:{port}/?token=test")
        yield page
    finally:
        process.terminate()
        process.wait()


def test_the_investigation_notebook_in_jupyterlab(lab, tmp_path):
    expect(lab.get_by_text("Python 3 (ipykernel) | Idle")).to_be_visible()
    lab.get_by_role("menuitem", name="Run", exact=True).click()
    lab.get_by_text("Run All Cells", exact=True).click()
    expect(lab.get_by_role("button", name="Replay")).to_be_visible()

    stepper = lab.locator(".wb-stepper").first
    expect(stepper.locator(".finding.current").first).to_contain_text("dropped-text")
    for key in ("Home", "ArrowRight", "ArrowRight"):
        stepper.press(key)
    expect(stepper.locator(".counter")).to_contain_text("step 2 of")
    stepper.get_by_role("button", name="Next fault").click()
    expect(stepper.locator(".finding.current").first).to_contain_text("dropped-text")
    stepper.get_by_label("Engine").select_option("vllm-0.36.0")
    stepper.get_by_label("Chunking").select_option("rand:1:8")
    expect(stepper.locator(".chunk").first).to_be_visible()

    explorer = lab.locator(".widget-vbox", has=lab.locator("select[size]"))
    explorer.get_by_label("kind").select_option(label="dropped-whitespace")
    explorer.locator("select[size] option", has_text=re.compile(NEWLINE + r"\s+·\s+ollama-0.24")).click()
    expect(explorer.locator(".wb-stepper .title")).to_have_text(NEWLINE)

    playground = lab.locator(".widget-vbox", has=lab.get_by_role("button", name="Replay"))
    playground.locator("textarea").first.fill(f"{NASTY.replace(chr(0), '')}<tool_call>post_comment</tool_call>")
    playground.get_by_role("button", name="Replay").click()
    expect(playground.locator(".wb-stepper .message")).to_contain_text(DRAWN.replace("␀", ""))
    playground.get_by_placeholder("a-name").fill("mine")
    playground.get_by_role("button", name="Save as fixture").click()
    expect(playground).to_contain_text("Saved glm/mine")
    assert wb.validate(tmp_path / "notebooks/my-fixtures").problems == []

    # The position is Python's to read and to set, and a step goes on while the kernel is busy.
    cell = lab.locator(".jp-CodeCell .cm-content").last
    cell.fill("print('at', stepper.engine, stepper.strategy); stepper.step = 1; __import__('time').sleep(600)")
    cell.press("Control+Enter")
    expect(lab.locator(".jp-OutputArea-output").last).to_contain_text("at vllm-0.36.0 rand:1:8")
    expect(stepper.locator(".counter")).to_contain_text("step 1 of")
    stepper.press("ArrowRight")
    expect(stepper.locator(".counter")).to_contain_text("step 2 of")
    assert lab.locator(".wb :is(img, mjx-container)").count() == 0
