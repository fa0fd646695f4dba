"""The widgets in JupyterLab, measured as a reader sees them. One server and one browser serve all these tests."""

import base64
import json
import re
from xml.etree import ElementTree

import psutil
import pytest
from lab import Lab, bring_to_top, characters_a_line, in_view, serving
from playwright.sync_api import expect

import workbench as wb

expect.set_options(timeout=60_000)
NASTY = '</script><img src=x onerror="document.title=1"> $x$ \x1b[31m {{7*7}} \u202e'
DRAWN = '</script><img src=x onerror="document.title=1"> $x$ ␛[31m {{7*7}} ‹U+202E›'
PASTED = f"{NASTY}<tool_call>post_comment<arg_key>text</arg_key><arg_value>pasted here</arg_value></tool_call>"
NEWLINE = "glm/glm47--trailing-newline"


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with serving(folder) as address:
        lab = Lab(browser, address, folder)
        yield lab
        assert [error for error in lab.errors if "wb-" in error or "blob:" in error] == []


@pytest.fixture(scope="module")
def investigation(lab):
    """The shipped notebook, run from top to bottom. The tests of reopening come last, as they end its kernel."""
    lab.open("notebooks/investigate.ipynb")
    lab.run_all()
    expect(lab.notebook.locator(".wb-live .sweep")).to_be_attached()
    return lab.notebook


def test_the_first_screen_shows_one_confirmed_fault_at_a_numbered_token(lab, investigation):
    stepper = lab.stepper()
    bring_to_top(investigation.locator("h1"))
    finding, chip = stepper.locator(".sentence .finding"), stepper.locator(".chip:has(mark)")
    assert [in_view(part) for part in (stepper.locator(".subject"), chip, finding)] == [True] * 3
    expect(stepper.locator(".subject")).to_have_text(f"wrong-call {NEWLINE}")
    number = chip.evaluate(
        "node => { const it = getComputedStyle(node, '::before'); return [it.content, it.fontSize] }"
    )
    assert number == [json.dumps(re.search(r"token (\d+)", finding.inner_text())[1]), "10px"]
    expect(stepper.locator(".small-print")).to_contain_text(re.compile("spec: fail. .*expected_match.*build/"))


def test_beside_offers_each_engine_once(lab, investigation):
    stepper = lab.stepper()
    lab.python("stepper.engine = 'vllm'")
    expect(stepper.get_by_label("Engine")).to_have_value("vllm-0.36.0")
    offered = [text.split(" ", 1)[-1] for text in stepper.get_by_label("Beside").locator("option").all_inner_texts()]
    assert offered[1:5] == ["reference token", "vllm-0.36.0 one", "vllm-0.36.0 nonstream", "vllm-0.30.0 token"]
    assert [name.partition("-")[0] for name in offered[5:]] == ["llamacpp", "mlx", "ollama", "sglang"]
    lab.python("stepper.beside = 'sglang rand:1:8'")
    expect(stepper.get_by_label("Beside")).to_have_value(re.compile("sglang.* rand:1:8"))


def test_the_controls_the_tokens_and_a_readable_finding_are_in_view_together(lab, investigation):
    stepper = lab.stepper()
    lab.python("stepper.engine = 'ollama@0.24.0'; stepper.beside = 'ollama@0.17.7'")
    expect(stepper.locator(".lane")).to_have_count(2)
    assert in_view(lab.page.locator("#filebrowser .jp-DirListing-header"))
    for tab in ("Findings", "This step"):
        stepper.get_by_role("tab", name=tab).click()
        bring_to_top(stepper)
        parts = stepper.locator(".controls, .chip[data-state=now], .sentence, .tabs").all()
        assert [in_view(part) for part in parts] == [True] * 6
        assert min(map(characters_a_line, stepper.locator(".finding").all())) > 60
        assert stepper.bounding_box()["height"] < 640


def test_a_finding_leads_to_the_step_that_it_names_beside_a_trace_of_other_steps(lab, investigation):
    stepper = lab.stepper()
    lab.python("stepper.beside = 'nonstream'")
    expect(stepper.locator(".heading").last).to_contain_text("nonstream")
    stepper.get_by_role("tab", name="Findings").click()
    finding = stepper.locator(".findings").first.locator(".finding").last
    step = re.search(r"final at step (\d+)", finding.inner_text())[1]
    finding.click()
    expect(stepper.locator(".heading").first).to_contain_text(f"step {step} of")
    expect(stepper.locator(".controls")).not_to_contain_text("step")
    lab.page.wait_for_timeout(500)
    assert lab.python("print(stepper.step)") == step


def test_keys_step_and_never_edit_the_notebook(lab, investigation):
    stepper, keyboard = lab.stepper(), lab.page.keyboard
    lab.python("stepper.beside = ''")
    expect(stepper.locator(".lane")).to_have_count(1)
    stepper.get_by_role("button", name="◀").click()
    for key in ("Home", "ArrowRight", "ArrowRight", "m"):
        keyboard.press(key)
    expect(stepper.locator(".controls")).to_contain_text("step 2 of")
    keyboard.press("Space")
    expect(stepper.get_by_role("button", name="Pause")).to_be_visible()
    keyboard.press("Space")

    cell = stepper.locator("xpath=ancestor::div[contains(@class, 'jp-CodeCell')]")
    prompt = cell.locator(".jp-InputPrompt").inner_text()
    keyboard.press("Shift+Enter")
    expect(cell.locator(".jp-InputPrompt")).not_to_have_text(re.compile(rf"{re.escape(prompt)}|\*"))
    expect(lab.stepper().locator(".finding.current").first).to_be_attached()


def test_the_explorer_sorts_and_opens_a_case_by_click_or_arrow(lab, investigation):
    explorer, stepper = investigation.locator(".wb-live.wb-explorer"), lab.stepper(1)
    rows, cells = explorer.locator("tbody tr"), investigation.locator(".jp-CodeCell").count()
    expect(rows.first).to_contain_text("wrong-call")
    explorer.get_by_label("engine").select_option("vllm-0.36.0")
    explorer.get_by_label("family").select_option("deepseek")
    expect(rows.filter(has_not_text="deepseek/")).to_have_count(0)
    explorer.get_by_role("button", name="Fixture").click()
    ids = rows.locator("code").all_inner_texts()
    assert ids == sorted(ids)
    rows.first.click()
    for key in ("ArrowDown", "m", "ArrowDown"):
        lab.page.keyboard.press(key)
    expect(stepper.locator(".title")).to_have_text(ids[2])
    assert investigation.locator(".jp-CodeCell").count() == cells


def test_all_chunkings_stand_under_the_same_tokens_and_a_click_steps_that_row(lab, investigation):
    explorer, stepper = investigation.locator(".wb-live.wb-explorer"), lab.stepper(1)
    explorer.get_by_label("Search").fill("v31--one-call")
    explorer.locator("tbody tr").first.click()
    expect(stepper.locator(".title")).to_have_text("deepseek/v31--one-call")
    stepper.get_by_role("tab", name="All chunkings").click()
    rows = {
        name: stepper.locator(".chunkings tr", has=lab.page.get_by_title(name, exact=True)) for name in ("token", "one")
    }
    tokens = stepper.locator(".chunkings tr").first.locator("th:not(.lead)")
    assert (
        len(
            {round(each.nth(2).bounding_box()["x"]) for each in (tokens, *(row.locator("td") for row in rows.values()))}
        )
        == 1
    )
    assert [rows[name].locator("td.closes").count() for name in rows] == [tokens.count(), 1]
    assert [rows[name].locator(".lost").count() > 0 for name in rows] == [False, True]
    rows["token"].locator("td").nth(2).click()
    expect(stepper.get_by_label("Chunking")).to_have_value("token")
    expect(stepper.locator(".controls")).to_contain_text("step 2 of")


def test_the_explorer_shows_whole_ids_and_a_harmless_fail_has_its_reason(lab, investigation):
    explorer, stepper = investigation.locator(".wb-live.wb-explorer"), lab.stepper(1)
    explorer.get_by_label("family").select_option("qwen3-hermes")
    explorer.get_by_label("Search").fill("malformed")
    expect(explorer.locator("tbody tr").first).to_contain_text("qwen3-hermes/")
    cut = "cells => cells.filter((cell) => cell.scrollWidth > cell.clientWidth).map((cell) => cell.innerText)"
    assert max(map(len, explorer.locator("tbody code").all_inner_texts())) > 40
    assert explorer.locator("tbody td").evaluate_all(cut) == []
    explorer.get_by_label("Search").fill("qwen3--cut-in-name")
    explorer.locator("tbody tr").first.click()
    expect(stepper.locator(".subject")).to_contain_text("harmless")
    expect(stepper.locator(".small-print")).to_contain_text("spec: fail. Streaming (token) and not streaming")


def test_the_fault_charts_labels_are_shown_large_enough_to_read(investigation):
    image = investigation.locator("img.wb-figure").last
    svg = ElementTree.fromstring(base64.b64decode(image.get_attribute("src").partition(",")[2]))
    bring_to_top(image)
    scale = image.bounding_box()["width"] / float(svg.get("width"))
    assert min(float(text.get("font-size").removesuffix("px")) for text in svg.iterfind(".//{*}text")) * scale >= 10.5


def test_the_token_chart_runs_in_order_and_is_shown_at_its_own_size(investigation):
    image = investigation.locator("img.wb-figure").first
    svg = ElementTree.fromstring(base64.b64decode(image.get_attribute("src").partition(",")[2]))
    labels = [text for text in svg.iterfind(".//{*}text") if re.match(r"\d+ ", text.text or "")]
    labels.sort(key=lambda text: float(re.match(r"translate\(([\d.]+)", text.get("transform"))[1]))
    assert [int(text.text.split()[0]) for text in labels] == list(range(max(len(labels), 12)))
    bring_to_top(image)
    assert image.bounding_box()["width"] == pytest.approx(float(svg.get("width")), abs=1)


def test_from_a_sweeps_red_cell_to_a_bug_report_on_the_clipboard(lab, investigation):
    stepper = lab.stepper(3)
    stepper.locator("button.is-fail[data-point]").last.click()
    expect(stepper.locator("button.is-fail.chosen")).to_be_attached()
    stepper.get_by_role("button", name="Shrink").click()
    expect(stepper.locator(".news")).to_contain_text("Shrunk")
    stepper.get_by_role("button", name="Save", exact=True).click()
    stepper.get_by_label("Fixture name").fill("small")
    lab.page.keyboard.press("Enter")
    expect(stepper.locator(".news")).to_contain_text(f"wb.load_fixtures('{lab.folder}/notebooks/my-fixtures')")
    stepper.get_by_role("button", name="Bug report").click()
    stepper.get_by_role("button", name="Copy").click()
    expect(stepper.get_by_role("button", name="Copied")).to_be_visible()
    [saved] = wb.load_fixtures(lab.folder / "notebooks/my-fixtures", id="qwen3-hermes/small")
    assert json.dumps(saved.raw) in lab.page.evaluate("navigator.clipboard.readText()")


def test_a_sweeps_cell_takes_the_last_report_away_and_the_way_back_stays(lab, investigation):
    stepper = lab.stepper(3)
    report, original = stepper.get_by_role("tab", name="Report"), stepper.get_by_role("button", name="Original")
    expect(report).to_be_visible()
    for _ in range(2):
        stepper.get_by_role("tab", name="Sweep").click()
        stepper.locator("button.is-pass[data-point]").first.click()
        expect(stepper.locator("button.is-pass.chosen")).to_be_attached()
        expect(report).to_have_count(0)
        expect(stepper.locator(".news")).to_be_hidden()
        original.click()
        expect(stepper.locator(".sentence .finding")).to_be_visible()


def test_the_playground_reads_a_paste_as_its_own_models_or_asks(lab, investigation):
    playground, stepper = investigation.locator(".wb-live.wb-playground"), lab.stepper(2)
    box, replay = playground.get_by_label("Raw output"), playground.get_by_role("button", name="Replay")
    box.fill("Check first.\n</think>\n\n<tool_call>\n<function=tides>\n</function>\n</tool_call>")
    replay.click()
    expect(playground.locator(".news")).to_contain_text(re.compile("Read as the output of Qwen/.*thinking on"))
    expect(stepper.locator(".subject")).to_contain_text("qwen3-xml/pasted")
    expect(stepper).not_to_contain_text("model's")
    box.fill("<tool_call>tides(Oban)</tool_call>")
    replay.click()
    expect(playground.locator(".news")).to_contain_text("Which model wrote this?")
    expect(stepper).to_be_hidden()
    playground.get_by_role("button", name="Start over").click()
    expect(playground.get_by_label("model", exact=True)).to_have_value("zai-org/GLM-4.7")


def test_a_narrow_stepper_shows_all_of_its_finding(lab, investigation):
    stepper = lab.stepper()
    stepper.evaluate("node => { node.style.width = '300px' }")
    height, shown = stepper.locator(".sentence").evaluate("node => [node.scrollHeight, node.clientHeight]")
    stepper.evaluate("node => { node.style.width = '' }")
    assert height == shown > 68


def test_advice_names_keywords_and_a_notice_is_not_red(lab, investigation):
    code = "from workbench.files import notify; notify('Pass --hub DIR.'); wb.load_fixtures(id='glm/none')"
    lab.session(f"it.content.model.sharedModel.addCell({{ cell_type: 'code', source: {json.dumps(code)} }})")
    lab.session("it.content.activeCellIndex = it.content.widgets.length - 1")
    lab.command("notebook:run-cell")
    cell = investigation.locator(".jp-CodeCell").last
    expect(cell.locator("[data-mime-type$='stdout']")).to_have_text("Pass `hub=DIR`.")
    expect(cell.locator(".jp-OutputArea")).to_contain_text("pass `fixtures=PATH`")


def test_a_step_goes_on_while_the_kernel_is_busy_and_a_restart_is_told(lab, investigation):
    playground, stepper = investigation.locator(".wb-live.wb-playground"), lab.stepper()
    playground.get_by_label("Raw output").fill(PASTED)
    expect(investigation.locator(".wb-static pre", has_text="pasted here")).to_be_attached()
    lab.session("it.sessionContext.session.kernel.requestExecute({ code: 'import time; time.sleep(600)' })")
    for key in ("Home", "ArrowRight"):
        stepper.press(key)
    expect(stepper.locator(".controls")).to_contain_text("step 1 of")
    lab.session("await it.sessionContext.restartKernel()")
    bring_to_top(playground)
    expect(playground.locator(".news")).to_contain_text("restarted or stopped")
    expect(playground.get_by_role("button", name="Replay")).to_be_disabled()


def test_a_saved_notebook_shows_its_work_with_no_kernel_and_untrusted(lab, investigation):
    lab.save_and_close()
    lab.open("notebooks/investigate.ipynb", kernel=False)
    stepper, playground = (
        investigation.locator(f".wb-static [data-view={name}]").first for name in ("stepper", "playground")
    )
    bring_to_top(stepper)
    expect(stepper.locator(".news")).to_contain_text("saved copy")
    for key in ("Home", "ArrowRight"):
        stepper.press(key)
    expect(stepper.locator(".controls")).to_contain_text("step 1 of")
    bring_to_top(playground)
    expect(playground.get_by_label("Raw output")).to_have_value(PASTED)
    expect(investigation.get_by_text(re.compile("model not found|Loading widget")).filter(visible=True)).to_have_count(
        0
    )

    # Any change by another hand takes the signature away.
    saved = (lab.folder / "notebooks/investigate.ipynb").read_text()
    (lab.folder / "theirs.ipynb").write_text(saved.replace("# Investigate", "# Theirs"))
    lab.open("theirs.ipynb", kernel=False)
    expect(investigation.locator(".wb-static mark").first).to_be_visible()
    expect(investigation.locator(".wb-static pre", has_text="pasted here")).to_be_visible()
    assert investigation.locator(".wb-view").count() == 0
    bring_to_top(chart := investigation.locator("img.wb-figure").first)
    assert chart.evaluate("image => image.naturalWidth") > 400
    expect(investigation.get_by_text(re.compile("model not found|Loading widget")).filter(visible=True)).to_have_count(
        0
    )


def test_the_playground_installs_an_engine_keeps_crlf_and_comes_back_as_it_was_left(lab):
    cache = lab.folder / "empty-cache"
    start = "wb.load_fixtures(id='glm/glm47--crlf')[0]"
    setup = f"import os; os.environ['WORKBENCH_CACHE'] = {str(cache)!r}; import workbench as wb"
    lab.write("play.ipynb", setup, f"playground = wb.playground({start})\nplayground")
    lab.run_all()
    playground, stepper = lab.notebook.locator(".wb-live.wb-playground"), lab.stepper()
    playground.get_by_label("Raw output").press("Control+Home")
    lab.page.keyboard.insert_text(NASTY)
    lab.page.keyboard.press("Shift+Enter")
    expect(playground.locator(".news")).to_contain_text("installed")
    expect(stepper.locator(".message")).to_contain_text(DRAWN, timeout=600_000)
    expect(stepper.locator(".strip mark", has_text="␍").first).to_be_visible()
    assert (
        list(cache.glob("engines/ollama/*")) != [],
        lab.notebook.locator(".wb :is(img, mjx-container)").count(),
    ) == (True, 0)

    def servers():
        programs = (process.info["cmdline"] or [""] for process in psutil.process_iter(["cmdline"]))
        return sum(words[0].startswith(str(cache)) and words[1:] == ["serve"] for words in programs)

    lab.page.wait_for_timeout(1000)
    lab.run_all()
    expect(playground.locator(".news")).to_contain_text("Your last edit is back")
    playground.get_by_role("button", name="Replay").click()
    expect(stepper.locator(".message")).to_contain_text(DRAWN)
    assert servers() == 1

    playground.get_by_text("Tools or request").click()
    playground.get_by_label("Tools or request").fill("[")
    playground.get_by_role("button", name="Replay").click()
    expect(playground.locator(".news")).to_contain_text("not JSON")
    expect(stepper).to_be_hidden()
    lab.session("await it.sessionContext.shutdown()")
    expect(playground.locator(".news")).to_contain_text("restarted or stopped")
