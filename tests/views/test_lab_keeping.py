"""What a notebook keeps and what it must not, through saves, reloads, copies, restarts and a busy machine."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from captures import OPEN, stream, whole
from lab import LIVE_STEPPER, Lab, bring_to_top, serving, unpacked
from playwright.sync_api import expect
from test_keys import URL, error, in_pieces, scraps_of

expect.set_options(timeout=60_000)
SAVED_COPY = "[data-link=saved]"
CALL = "<tool_call>post_comment<arg_key>text</arg_key><arg_value>{}</arg_value></tool_call>"
STEPPER = "import workbench as wb\nwb.stepper(wb.load_runs(), 'glm/glm47--trailing-newline', 'ollama@0.24.0')"
ECHO = """import workbench as wb

fed = []

class Echo:
    def feed(self, text):
        fed.append(text)
        yield text

    def finish(self):
        return None
"""
# So many widgets' scripts take longer to load than anywidget waits, as they do on an overloaded machine.
SLOW_SCRIPTS = """(count) => {
    window.trueAddress ??= URL.createObjectURL;
    const pause = "await new Promise((done) => setTimeout(done, 2200));";
    URL.createObjectURL = (blob) => trueAddress(count-- > 0 ? new Blob([pause, blob], { type: blob.type }) : blob);
}"""


@pytest.fixture(scope="module")
def shared_lab(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder / "ipython"))
        with serving(folder) as address:
            yield Lab(browser, address, folder)


@pytest.fixture
def lab(shared_lab):
    shared_lab.save_widget_state(False)
    shared_lab.errors.clear()
    yield shared_lab
    shared_lab.page.evaluate(SLOW_SCRIPTS, 0)
    shared_lab.page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
    assert [error for error in shared_lab.errors if "blob:" in error] == []


def files_of(lab, *patterns):
    """By name, with packed states unpacked."""
    paths = [path for pattern in patterns for path in lab.folder.rglob(pattern) if path.is_file()]
    return {path.name: unpacked(path.read_bytes().decode("latin-1")) for path in paths}


def replay(playground, text):
    playground.get_by_label("Raw output").fill(text)
    playground.get_by_role("button", name="Replay").click()


def diagnose(lab, text):
    lab.notebook.get_by_label("Your capture", exact=True).fill(text)
    lab.notebook.get_by_role("button", name="Diagnose", exact=True).click()


def shown(lab, text):
    return lab.notebook.get_by_text(text).filter(visible=True)


def test_work_done_after_a_reload_is_saved(lab):
    path = "notebooks/investigate.ipynb"
    lab.open(path)
    lab.run_all()
    playground, explorer = (lab.notebook.locator(f".wb-live.wb-{name}") for name in ("playground", "explorer"))
    replay(playground, CALL.format("first-draft\n"))
    expect(lab.stepper(2)).to_contain_text("first-draft")
    lab.wait_to_hold("first-draft")
    lab.save()

    lab.load()
    lab.open(path)
    expect(playground.get_by_label("Raw output")).to_have_value(re.compile("first-draft"))
    explorer.get_by_label("family").select_option("deepseek")
    for key in ("Home", "ArrowRight"):
        lab.stepper().press(key)
    replay(playground, CALL.format("second-draft\n"))
    expect(lab.stepper(2)).to_contain_text("second-draft")
    lab.stepper(2).get_by_role("button", name="Bug report").click()
    expect(lab.stepper(2).get_by_role("button", name="Copy")).to_be_visible(timeout=120_000)
    lab.wait_to_hold('"tab":"report"')
    lab.save_and_close()
    assert "first-draft" not in files_of(lab, "investigate.ipynb")["investigate.ipynb"]

    lab.open(path, kernel=False)
    copies = lab.notebook.locator(SAVED_COPY)
    expect(copies).to_have_count(6)
    for copy in copies.all():
        bring_to_top(copy)
    expect(copies.nth(0).locator(".controls")).to_contain_text("step 1 of")
    expect(copies.nth(1).get_by_label("family")).to_have_value("deepseek")
    expect(copies.nth(2).locator(".title")).to_contain_text("deepseek/")
    expect(copies.nth(3).get_by_label("Raw output")).to_have_value(CALL.format("second-draft\n"))
    expect(copies.nth(4).get_by_role("button", name="Copy")).to_be_visible()


def test_an_edit_that_a_reload_overtook_is_saved(lab):
    lab.write("overtaken.ipynb", ECHO, "playground = wb.playground('as it began', engine=Echo)\nplayground")
    lab.run_all()
    lab.wait_to_hold('"raw":"as it began"')
    lab.save()
    lab.python("playground.raw = 'as it was left'")
    lab.load()
    lab.open("overtaken.ipynb")
    lab.wait_to_hold("as it was left")
    lab.save()
    assert '"raw":"as it was left"' in files_of(lab, "overtaken.ipynb")["overtaken.ipynb"]


def test_an_edit_made_while_the_kernel_is_busy_outlives_its_cell(lab):
    lab.write(
        "busy.ipynb",
        "import os; os.environ['WORKBENCH_CACHE'] = 'busy-cache'\n" + ECHO,
        "wb.playground('a', engine=Echo)",
    )
    lab.run_all()
    playground = lab.notebook.locator(".wb-live.wb-playground")
    expect(playground.get_by_label("Raw output")).to_have_value("a")
    wait = "import os, time\nwhile not os.path.exists('go-on'): time.sleep(0.05)"
    lab.session(f"it.sessionContext.session.kernel.requestExecute({{ code: {json.dumps(wait)} }})")
    playground.get_by_label("Raw output").press("End")
    lab.page.keyboard.type(" typed while busy")
    lab.page.wait_for_timeout(1000)
    lab.session("jupyterapp.commands.execute('notebook:run-all-cells')")
    (lab.folder / "go-on").touch()
    expect(playground.locator(".news")).to_contain_text("Your last edit is back")
    expect(playground.get_by_label("Raw output")).to_have_value("a typed while busy")


@pytest.fixture
def busy_machine():
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"
    processes = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(2)]
    yield
    for process in processes:
        process.kill()
        process.wait()


def test_a_lessons_steppers_all_show_each_time_that_its_cells_run_queued_on_a_busy_machine(lab, busy_machine):
    lab.open("notebooks/pitfalls/04-significant-whitespace.ipynb")
    drawn = lab.notebook.locator(LIVE_STEPPER, has=lab.page.locator(".chip[data-state=now]"))
    for turn in range(20):
        lab.page.evaluate(SLOW_SCRIPTS, 1 if turn % 4 == 3 else 0)
        lab.command("notebook:clear-all-cell-outputs")
        expect(drawn).to_have_count(0)
        lab.run_all()
        expect(drawn).to_have_count(4)


def test_widgets_whose_scripts_load_late_show_and_go_on_answering(lab):
    lab.write("late.ipynb", ECHO, "wb.playground('at first', engine=Echo)", "wb.paste_box()")
    lab.page.evaluate(SLOW_SCRIPTS, 10)
    lab.run_all()
    replay(lab.notebook.locator(".wb-live.wb-playground"), "typed later")
    expect(lab.stepper().locator(".message")).to_contain_text("typed later")
    diagnose(lab, stream(OPEN, *in_pieces('{"harbour": "')))
    expect(lab.stepper(1)).to_contain_text("arguments-invalid-json")


def test_a_stepper_steps_while_later_cells_run_and_python_then_has_its_place(lab):
    wait = "import os, time\nwhile not os.path.exists('go-on'): time.sleep(0.1)"
    lab.write("queued.ipynb", STEPPER.replace("\nwb.", "\nstepper = wb.") + "\nstepper", wait)
    lab.session("jupyterapp.commands.execute('notebook:run-all-cells')")
    stepper = lab.notebook.locator(".wb-stepper").filter(visible=True)
    expect(lab.notebook.locator(LIVE_STEPPER)).to_be_visible()
    for key in ("Home", "ArrowRight", "ArrowRight"):
        stepper.press(key)
    expect(stepper.locator(".controls")).to_contain_text("step 2 of")
    (lab.folder / "go-on").touch()
    lab.wait_to_hold('"step":2,"strategy"')
    assert lab.python("print(stepper.step)") == "2"
    expect(stepper.locator(".controls")).to_contain_text("step 2 of")


@pytest.mark.parametrize("with_state", [False, True])
def test_a_copy_shows_its_widgets_while_the_original_is_open(lab, with_state):
    original, copy = f"original-{with_state}.ipynb", f"copy-{with_state}.ipynb"
    lab.save_widget_state(with_state)
    lab.write(original, STEPPER)
    lab.run_all()
    stepper = lab.notebook.locator(".wb-stepper").filter(visible=True)
    expect(lab.stepper()).to_be_visible()
    lab.save()
    shutil.copy(lab.folder / original, lab.folder / copy)

    lab.open(copy, alone=False)
    expect(stepper.locator(".news")).to_contain_text("saved copy")
    expect(shown(lab, re.compile("model not found|Loading widget"))).to_have_count(0)
    lab.open(original, alone=False)
    expect(stepper).to_have_class(re.compile("wb-live"))


def test_nothing_of_a_paste_is_saved_with_the_state_of_widgets(lab):
    key = "Q7a1b2c3d4e5f6g7h8i9j0"
    header = f"curl {URL} -H 'Authorization: Bearer {key}'\n"
    lab.save_widget_state(True)
    lab.open("notebooks/diagnose.ipynb")
    lab.run_all()
    box = lab.notebook.get_by_label("Your capture", exact=True)
    diagnose(lab, header + stream(OPEN, *in_pieces(f'{{"lighthouse": "{key}')))
    expect(shown(lab, "The fault lies with the provider").first).to_be_visible()
    expect(lab.stepper()).to_contain_text("arguments-invalid-json")
    expect(box).to_have_value("")
    pages = [lab.page.content()]
    diagnose(lab, json.dumps({"model": "m", "messages": [{"role": "user", "content": f"The foghorn is {key}"}]}))
    expect(shown(lab, "Read so far: paste 1, paste 2.")).to_be_visible()
    expect(lab.stepper()).to_contain_text("The request has no tool named")
    assert lab.python("print([bool(each.request) for each in box.diagnosis.captures])") == "[True]"
    pages.append(lab.page.content())
    start_over = lab.notebook.get_by_role("button", name="Start over")
    start_over.click()
    diagnose(lab, json.dumps(whole(content="a letter from the coastguard")))
    expect(lab.stepper()).to_contain_text("coastguard")
    start_over.click()
    files = lab.page.evaluate_handle(
        "text => { const data = new DataTransfer(); data.items.add(new File([text], 'log.txt')); return data; }",
        header + error(f"{key} does not support tools"),
    )
    box.fill(json.dumps(whole(content="Typed beside the file")))
    box.dispatch_event("drop", {"dataTransfer": files})
    expect(shown(lab, "tools-unsupported at log.txt:2").first).to_be_visible()
    assert lab.python("print(box.diagnosis.findings[0].code, len(box.diagnosis.captures))") == "tools-unsupported 2"
    pages.append(lab.page.content())
    lab.save()
    lab.save_and_close()

    kept = files_of(lab, "diagnose*.ipynb", "history.sqlite")
    assert ("widget-state" in kept["diagnose-checkpoint.ipynb"], "paste_box" in kept["history.sqlite"]) == (True, True)
    everything = "".join(kept.values())
    traces = ("lighthouse", "foghorn", "coastguard", "log.txt", "arguments-invalid-json", "tools-unsupported")
    assert [trace for trace in traces if trace in everything] == []
    assert scraps_of(key, "".join([everything, *pages])) == []


def test_after_a_restart_the_paste_box_says_so_and_no_old_verdict_stands_under_a_new_paste(lab):
    lab.write("restart.ipynb", "import workbench as wb\nwb.paste_box()")
    lab.run_all()
    diagnose(lab, error("m does not support tools"))
    expect(shown(lab, "tools-unsupported").first).to_be_visible()
    lab.session("await it.sessionContext.restartKernel()")
    lab.notebook.get_by_label("Your capture", exact=True).fill(json.dumps(whole(content="Hello")))
    expect(shown(lab, "tools-unsupported")).to_have_count(0)
    expect(shown(lab, "restarted or stopped")).to_be_visible()
    expect(lab.notebook.get_by_role("button", name="Diagnose", exact=True)).to_be_disabled()

    lab.run_all()
    diagnose(lab, json.dumps(whole(content="Hello again")))
    expect(lab.stepper()).to_contain_text("Hello again")


def test_keys_in_the_playground_are_replayed_and_never_kept(lab):
    passed, in_output, in_request, in_parse = (f"sk-{letter}7Qa1Zb2Xc3Wd4Ve5Uf6{letter}" for letter in "ABCD")
    start = f"playground = wb.playground('Mine is ' + {passed[::-1]!r}[::-1], engine=Echo)\nplayground"
    lab.save_widget_state(True)
    lab.write("keys.ipynb", "import os; os.environ['WORKBENCH_CACHE'] = 'keys-cache'\n" + ECHO, start)
    lab.run_all()
    playground = lab.notebook.locator(".wb-live.wb-playground")
    expect(playground.get_by_label("Raw output")).to_have_value(f"Mine is {passed}")
    lab.save()
    kept = list(files_of(lab, "keys*.ipynb").values())

    request = {"messages": [{"role": "user", "content": "Hi"}], "api_key": in_request}
    for label, value in (("Tools or request", request), ("Expected parse", {"content": f"Expect {in_parse}"})):
        playground.locator("summary", has_text=label).click()
        playground.get_by_label(label).fill(json.dumps(value))
    typed = f"Mine is {passed} and yours is {in_output}"
    replay(playground, typed)
    expect(lab.stepper()).to_contain_text("yours")
    assert lab.python("print(playground.raw, playground.raw in ''.join(fed))") == f"{typed} True"
    lab.wait_to_hold("and yours is")
    lab.wait_to_hold("glm/pasted")
    lab.save()
    files = files_of(lab, "keys*.ipynb", "keys-cache/drafts/*")
    assert ["and yours is" in text for text in files.values()] == [True] * 3
    everything = "".join([*kept, *files.values()])
    assert [key for key in (passed, in_output, in_request, in_parse) if scraps_of(key[3:], everything)] == []

    lab.run_all()
    expect(playground.locator(".news")).to_contain_text("back, with stars in place of its keys")
