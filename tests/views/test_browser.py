"""The pages, used as a person would, and measured as they are seen."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest
from firefox import firefox
from helpers import fixture_of, glm_call, saying, write_lines
from lab import Lab, characters_a_line, in_view, serving
from markupsafe import Markup
from playwright.sync_api import expect

import workbench as wb
from workbench.corpus.record import to_record
from workbench.engines.base import Build
from workbench.runs.results_file import results_bytes
from workbench.views import case_details, html, sections
from workbench.views.report import write_comparison
from workbench.views.report_folder import report_folder
from workbench.views.runs import Runs

expect.set_options(timeout=60_000)
NASTY = '</script><img src=x onerror="document.title=1"> $x$ \x1b[31m\x00 {{7*7}} \u202e'
DRAWN = '</script><img src=x onerror="document.title=1"> $x$ ␛[31m␀ {{7*7}} ‹U+202E›'
NEWLINE, MARKERS = "glm/glm47--trailing-newline", "glm/glm47--call-markers-in-value"
OLLAMA, CODER = "ollama-0.24.0", "Qwen3-Coder-30B-A3B-Instruct"
PHONE = {"width": 390, "height": 844}


def narrowed(runs, families=("glm", "gpt-oss"), **changes):
    cases = tuple(case for case in runs.only.cases if case.family in families)
    return Runs([replace(runs.only, cases=cases, path=None, **changes)])


@pytest.fixture(scope="module")
def reports(recorded, tmp_path_factory):
    """Two families on Ollama and on a made-up later build that is worse, hostile output, and a stranger's results."""
    folder = tmp_path_factory.mktemp("reports")
    nasty = write_lines(folder / "nasty.jsonl", to_record(fixture_of(glm_call(NASTY + "!"))))
    ollama = narrowed(recorded[OLLAMA])
    passing = replace(ollama.case("glm/glm47--one-call"), fixture_id=NEWLINE, engine="ollama-0.1.0")
    earlier = replace(ollama.only, engine=Build("0.1.0", name="ollama"), alias=None, cases=(passing,))
    runs = ollama + wb.run(saying(NASTY), nasty, out=None, label="nasty")
    theirs = json.loads(results_bytes(replace(ollama.only, engine=Build("1", {"date": "2020-01-01"}, name="theirs"))))
    for case in theirs["cases"]:
        case["fixture_id"] += "-of-theirs"
    runs += wb.load_runs(write_lines(folder / "theirs.json", theirs))
    wb.report(runs, out=folder / "pages")
    with report_folder(folder / "pages") as pages:
        pages.write_index(html.page("Index", wb.matrix(runs + Runs([earlier]), links=True).body))
    return folder / "pages"


@pytest.fixture(scope="module")
def index(recorded, reports):
    """The address of the index of all the recorded runs. Of their pages, only Ollama's is beside it."""
    (path := reports / "recorded.html").write_bytes(html.page("Index", wb.matrix(recorded, links=True).body))
    return path.as_uri()


@pytest.fixture
def page(browser):
    """A page with the network off, which must neither ask for anything nor log an error."""
    page, complaints = browser.new_page(offline=True, viewport={"width": 1280, "height": 720}), []
    local = ("file:", "data:", "blob:")
    page.on("request", lambda request: request.url.startswith(local) or complaints.append(request.url))
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("pageerror", complaints.append)
    yield page
    page.close()
    assert complaints == []


def show(page, folder, body, place=""):
    (path := folder / "page.html").write_bytes(html.page("Test", body))
    page.goto(path.as_uri() + place)


def is_wider_than_its_window(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_from_the_matrix_to_a_token_and_back(reports, page):
    page.goto((reports / "index.html").as_uri())
    page.get_by_text("GLM-4.7", exact=True).click()
    page.locator(".model-row[open]").get_by_role("link", name="ollama 0.24.0").click()
    expect(page.locator("#gpt-oss")).to_be_hidden()
    expect(page.locator("#glm .own-causes")).to_contain_text("Whitespace is dropped")
    page.locator(".case summary", has_text=NEWLINE).click()
    stepper = page.locator(".wb-stepper")
    expect(stepper.locator(".finding.current")).to_contain_text("dropped-whitespace")
    expect(stepper.locator(".strip mark.lost")).to_have_text("↵")
    expect(stepper.locator(".message mark.lost")).to_have_count(2)
    opened = stepper.locator(".counter").inner_text()
    for key in ("Home", "ArrowRight"):
        stepper.press(key)
    expect(stepper.locator(".cell", has_text="Held back")).to_contain_text("write")
    stepper.press("f")
    expect(stepper.locator(".counter")).to_have_text(opened)
    (chip := stepper.locator(".chip").first).hover()
    expect(chip).to_have_attribute("title", re.compile(r"token 0 · id 151352 · bytes 3c 74"))
    page.get_by_role("link", name="All families").click()
    expect(page.locator("#gpt-oss")).to_be_visible()
    page.get_by_role("link", name="All models").click()
    expect(page.locator(".model-row[open] .name")).to_have_text("GLM-4.7")


def test_the_address_holds_the_open_case_and_its_step(reports, page):
    page.goto((reports / f"{OLLAMA}.html").as_uri())
    expect(page.locator(".score").first).to_contain_text(
        re.compile(r"A client is harmed in \d+ of .* strict pass", re.S)
    )
    expect(page.get_by_text("All models")).to_be_hidden()  # it may have been sent alone
    page.locator(".case summary", has_text=NEWLINE).click()
    expect(page).to_have_url(re.compile(f"#{NEWLINE}$"))
    stepper = page.locator(".wb-stepper")
    stepper.get_by_label("Beside").select_option(f"{OLLAMA} nonstream")
    for key in ("Home", "ArrowRight", "ArrowRight"):
        stepper.press(key)
    page.reload()
    expect(stepper.locator(".heading")).to_have_text([re.compile("token.*step 2 of"), re.compile("nonstream")])
    assert in_view(stepper.locator(".controls"))


def test_a_link_to_a_fixture_that_passes_or_is_not_there_says_so(reports, page):
    page.goto((reports / f"{OLLAMA}.html").as_uri() + "#llama/llama33--one-call")
    expect(page.get_by_role("alert")).to_contain_text("This page has no fixture llama/llama33--one-call")
    assert in_view(page.get_by_role("alert"))
    page.evaluate("location.hash = 'glm/glm47--one-call'")
    expect(page.locator("details:has(.addressed) summary")).to_contain_text("pass")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_index_filters_by_its_address_and_keeps_its_header_in_view(reports, page):
    page.goto((reports / "index.html").as_uri())
    expect(page.locator(".heads").first).not_to_contain_text("0.1.0")
    page.get_by_role("link", name="Failing fixtures").click()
    page.set_viewport_size({"width": 1280, "height": 400})
    (last := page.locator(".fixture.is-any").last).scroll_into_view_if_needed()
    assert page.locator(".filtered").bounding_box()["height"] > 800
    assert in_view(last.locator("code")) and in_view(page.locator(".filtered .heads"))
    for label in page.locator(".filters label").all():
        label.click()
        assert page.locator(".fixture:visible").count() == int(label.locator(".where").inner_text())
    page.get_by_label("Regressed").check()
    page.reload()
    expect(page.locator(".fixture:visible")).to_have_text([re.compile(f"{NEWLINE}.*↓ wrong-call")])


def test_a_model_is_found_by_any_of_its_names(index, page):
    page.goto(index)
    assert all(map(in_view, (page.get_by_label("Find a model"), page.locator(".cell-key"))))
    cells = set(page.locator(".model-row > summary .answer").evaluate_all("all => all.map((it) => it.lastChild.data)"))
    assert [it for it in cells if not re.fullmatch(r"(intact\??|\d+ (breaks?|blocked)|up to \d+|–)\*?", it)] == []
    for typed, found, is_its_own in [
        ("qwen/QWEN3-coder-30b-a3b-instruct", [CODER], True),
        ("qwen3-coder:30b", [CODER], True),
        ("https://huggingface.co/zai-org/GLM-4.7", ["GLM-4.7"], True),
        ("openai/gpt-oss-120b", ["gpt-oss-20b"], False),
        ("NousResearch/Hermes-3-Llama-3.1-8B", [], False),
        ("nobody/nothing", [], False),
    ]:
        page.get_by_label("Find a model").fill(typed)
        expect(page.locator(".model-row:visible .name")).to_have_text(found)
        assert page.get_by_role("status").is_visible() != is_its_own
    expect(page.get_by_role("status")).to_contain_text("workbench check nobody/nothing --request request.json")


def test_a_models_address_gives_the_engines_in_order_with_commands_and_faults(index, page, recorded):
    page.goto(index + "#qwen/qwen3.8-27b")
    expect(page).to_have_url(re.compile("#Qwen/Qwen3.8-27B$"))
    page.reload()
    row = page.locator(".model-row[open]")
    assert in_view(row.locator(".score"))
    counts = [int(text.split()[0]) for text in row.locator("h4 .answer").all_inner_texts()]
    assert counts == sorted(counts) and len(counts) == 6
    sglang = row.locator(".engine", has_text="sglang 1.0.1")
    expect(sglang.locator("pre")).to_contain_text("--tool-call-parser qwen3_coder --reasoning-parser qwen3")
    fault = sglang.get_by_role("link", name="The word null as a string.")
    name, _, fixture = fault.get_attribute("href").partition(".html#")
    assert recorded.case(fixture, name).counted_as == "wrong-call"
    expect(sglang.get_by_text(re.compile(r"malformed: \d+ of"))).to_be_visible()
    expect(sglang.get_by_text("pass strictly")).to_be_hidden()
    sglang.get_by_text("The spec's rate").click()
    expect(sglang.get_by_text("pass strictly")).to_be_visible()
    expect(row.locator("pre").last).to_have_text("workbench check Qwen/Qwen3.8-27B --request request.json")


def test_the_index_reads_without_a_script(index, browser):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{index}#Qwen/{CODER}")
        expect(page.get_by_text(f"vllm serve Qwen/{CODER} --enable-auto-tool-choice")).to_be_visible()
        page.get_by_text("GLM-4.7", exact=True).click()
        expect(page.get_by_text("vllm serve zai-org/GLM-4.7")).to_be_visible()
        expect(page.get_by_label("Find a model")).to_be_hidden()


def test_back_keeps_the_place(reports, page):
    def leave_and_return(link):
        link.scroll_into_view_if_needed()
        top, here = link.bounding_box()["y"], page.url
        assert page.evaluate("scrollY") > 200
        link.click()
        expect(page.locator(".case[open] .wb-stepper").first).to_be_visible()
        page.go_back()
        expect(page).to_have_url(here)
        page.wait_for_function("history.state === null")
        expect(link).to_be_in_viewport()
        assert link.bounding_box()["y"] == pytest.approx(top, abs=3)

    page.goto((reports / "index.html").as_uri())
    page.get_by_text("GLM-4.7", exact=True).click()
    ollama = page.locator(".model-row[open] .engine", has_text="ollama 0.24.0")
    ollama.get_by_text("Unconfirmed:").click()
    leave_and_return(ollama.locator("details li a:visible").last)
    page.get_by_text("Fixtures that fail somewhere").click()
    leave_and_return(page.locator(f".fixture.is-any a[href^='{OLLAMA}']").last)
    page.goto((reports / f"{OLLAMA}.html").as_uri())
    (cause := page.locator(".cause:visible").last).locator("summary").click()
    leave_and_return(cause.locator("a").first)


@pytest.mark.parametrize("size", [{"width": 1280, "height": 720}, PHONE], ids=["laptop", "phone"])
def test_every_engine_and_endpoint_link_is_in_sight(index, page, size):
    page.set_viewport_size(size)
    page.goto(f"{index}#Qwen/{CODER}")
    cells = page.locator(".model-row[open] > summary .answer")
    expect(cells.last).to_contain_text("vllm")
    assert all(map(in_view, cells.all())) and not is_wider_than_its_window(page)
    endpoint = page.locator(".cause:has(table a[href])").first
    expect(endpoint.get_by_role("link", name="its report")).to_be_visible()
    endpoint.locator("summary b").first.click()
    expect(endpoint.locator("table a[href]").first).to_have_css("text-decoration-line", "underline")
    page.get_by_role("link", name="Failing fixtures").click()
    expect(last := page.locator(".filtered .heads a").last).to_have_text("vllm")
    expect(last).to_be_in_viewport(ratio=1)
    assert min(cell.bounding_box()["width"] for cell in page.locator(".fixture").first.locator("a").all()) > 50
    assert not is_wider_than_its_window(page)


def test_a_comparison_links_its_runs_pages_and_the_index(recorded, reports, page):
    before, after = narrowed(recorded["ollama-0.17.7"]), wb.load_runs(reports / f"results/{OLLAMA}.json.gz")
    page.goto(write_comparison(wb.compare(before, after), reports).as_uri())
    expect(page.locator(".run a[href]")).to_have_text([OLLAMA])  # the other has no page here
    assert (reports / page.get_by_role("link", name="All models").get_attribute("href")).exists()
    page.locator(".score a").last.click()
    (change := page.locator(".kind.addressed .case").first).locator("summary").first.click()
    fixture = change.get_attribute("id")
    change.get_by_role("link", name=f"On {OLLAMA}").click()
    expect(page).to_have_url(re.compile(f"/{OLLAMA}.html#{fixture}"))


def test_links_between_pages_work_inside_jupyterlab(reports, browser):
    with serving(reports.parent) as address:
        lab = Lab(browser, address, reports.parent)
        lab.command("docmanager:open", path="pages/index.html")
        page = lab.page.frame_locator(".jp-HTMLViewer iframe")
        expect(page.locator("noscript p")).to_be_visible()
        lab.page.get_by_text("Trust HTML").click()
        page.get_by_label("Find a model").fill("glm-4.7")
        with lab.page.expect_popup() as opened:
            page.get_by_role("link", name="A file that ends in a newline.").click()
        page = opened.value
        expect(page.locator(".case[open] .finding.current")).to_contain_text("dropped-whitespace")
        page.get_by_role("link", name="All models").click()
        expect(page.locator(".model-row[open] .name")).to_have_text("GLM-4.7")
        lab.page.context.close()


def test_an_engines_page_has_each_fact_of_the_specs_own(reports, page):
    page.goto((reports / f"{OLLAMA}.html").as_uri() + f"#{NEWLINE}")
    expect(page.locator(".case[open] .wb-stepper")).to_be_visible()
    facts = {
        ".columns": ["ollama 0.24.0", "Time", "Python", "soft-v1", "match the run", "Engine details", "Results file"],
        "#glm": ["strict pass", "Strict pass rate", "expected_match"],
        ".case[open]": ["did not pass", "workbench explain", "observed", "Tags:", "Line ", "expected parse", "vendor"],
    }
    for place, wanted in facts.items():
        assert [fact for fact in wanted if fact not in page.locator(place).text_content()] == []


def test_every_failure_reads_on_a_phone(reports, page):
    page.set_viewport_size(PHONE)
    for name in ("index", "theirs-1", OLLAMA):
        page.goto((reports / f"{name}.html").as_uri())
        assert not is_wider_than_its_window(page)
    cases = page.locator(".case:has(> summary .wrong-call)").all()
    for case in cases:
        case.locator("summary").first.click()
        expect(case.locator(".sentence .finding")).to_be_visible()
        assert characters_a_line(case.locator(".sentence .finding")) > 25
        assert min(cell.bounding_box()["width"] for cell in case.locator(".message pre").all()) > 300
        case.locator(".message pre").last.scroll_into_view_if_needed()
        assert in_view(case.locator(".controls")) and in_view(case.locator(".strip"))
        assert not is_wider_than_its_window(page)
        case.locator("summary").first.click()
    assert len(cases) > 3


def test_a_strangers_page_says_what_it_lacks_in_every_view(reports, page):
    page.goto((reports / "theirs-1.html").as_uri() + f"#{NEWLINE}-of-theirs")
    expect(page.locator("header .notice")).to_contain_text("fixtures were not found")
    expect(page.locator("header .notice")).to_be_visible()
    expect(page.locator("header")).to_contain_text(re.compile(r"of 2020-01-01, \d\d+ months old"))
    expect(page.locator(".case[open]")).to_contain_text("If they are not the public ones, give their folder")


def test_model_output_stays_text_and_the_pages_commands_need_nothing_else(reports, page, tmp_path):
    page.goto(next(reports.glob("*nasty.html")).as_uri() + "#glm/pasted")
    expect(page.locator(".wb-stepper .message")).to_contain_text(DRAWN)
    expect(page.locator(".cause pre")).to_contain_text(DRAWN)
    assert (page.locator("img").count(), page.locator("script").count(), page.title()[:4]) == (0, 1, "Tool")
    writing = page.locator(".copyable pre").first.inner_text().rpartition("\n")[0]
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    script = f'{writing}\nworkbench validate "$fixtures"'
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True)
    assert done.stdout.strip() == b"1 checked, 0 problems"


def test_text_that_is_held_and_never_comes_out_is_shown_as_such(recorded, page, tmp_path):
    case = recorded.case("qwen3-hermes/qwen3--answer-ends-in-angle", "vllm-0.36.0")
    show(page, tmp_path, wb.stepper(case, strategy="token").static_view().body)
    page.locator(".wb-stepper").press("End")
    expect(page.locator(".cell", has_text="Held back").locator("pre")).to_have_text("< never comes out")


def test_no_green_pass_stands_under_a_fault_that_is_elsewhere(recorded, page, tmp_path):
    stream = [{"choices": [{"delta": {"content": "Hi"}}]}, {"choices": [{"delta": {}, "finish_reason": "stop"}]}]
    request = {"model": "m", "messages": [{"role": "user", "content": "Hi"}, {"role": "tool", "tool_call_id": "x"}]}
    diagnosis = wb.doctor(request, stream)
    late = wb.stepper(recorded.case("glm/glm47--answer", OLLAMA), problem="Right but late.")
    show(page, tmp_path, wb.stepper(diagnosis).static_view().body + late.static_view().body)
    expect(page.locator(".sentence")).to_have_text([diagnosis.verdict, "Right but late."])
    assert page.locator(".pass, .clean").count() == 0


def test_a_page_that_would_be_too_large_packs_its_cases_and_they_still_open(recorded, page, tmp_path, monkeypatch):
    run = narrowed(recorded[OLLAMA])
    whole = len(sections.family_sections(run).body)
    monkeypatch.setattr(case_details.fitted, "__defaults__", (whole // 4,))
    body = sections.family_sections(run).body
    assert (len(body) < whole // 2, "no room" in body) == (True, True)
    show(page, tmp_path, body, f"#{MARKERS}")
    expect(page.locator(".wb-stepper .finding.current")).to_contain_text("dropped-text")
    assert case_details.fitted({"a": Markup("small")}) == {"a": "small"}


def test_a_comparison_leads_with_harm_and_opens_both_traces_by_link(recorded, page, tmp_path):
    comparison = wb.compare(*(narrowed(recorded[name], ["deepseek"]) for name in ("vllm-0.30.0", "vllm-0.36.0")))
    change = next(change for change in comparison.found if change.before.parses and change.after.parses)
    page.set_viewport_size(PHONE)
    show(page, tmp_path, comparison._repr_html_(), f"#{change.after.fixture_id}")
    expect(page.locator(".run")).to_have_text([re.compile("harm.*strict pass", re.S)] * 2)
    expect(page.locator(".case[open] .heading b")).to_have_text(
        [re.compile("^vllm-0.30.0"), re.compile("^vllm-0.36.0")]
    )
    assert not is_wider_than_its_window(page)


def test_an_engines_age_is_said_in_days_or_months():
    ages = [sections.age(Build("1", {"date": made}), date(2026, 12, 31)) for made in ("2026-12-30", "2026-05-14", 7)]
    assert ages == ["of 2026-12-30, 1 day old", "of 2026-05-14, 7 months old", None]


def test_the_pages_in_firefox(reports, tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not program:
        pytest.skip("no Firefox is on PATH")
    with firefox(program, tmp_path) as browser:
        browser.call("Navigate", url=(reports / "index.html").as_uri() + "#?show=regressed")
        shown = "[...document.querySelectorAll('.fixture')].filter((row) => row.offsetHeight).length"
        assert browser.evaluate(shown) == 1
        browser.click(f".fixture a[href$={json.dumps(f'{OLLAMA}.html#{NEWLINE}')}]")
        assert "dropped-whitespace" in browser.text(".wb-stepper .finding.current")
        browser.call("ElementSendKeys", id=browser.find(".wb-stepper"), text="\ue011\ue014")  # Home, then →
        assert browser.text(".wb-stepper .counter").startswith("step 1 of")
        browser.click(".tabs button:nth-child(3)")
        assert "nonstream" in browser.text(".chunkings")
        assert browser.evaluate("document.querySelector('.sentence').offsetWidth") > 400
        assert "step=1" in browser.call("GetCurrentURL")


def test_the_next_turn_of_an_engine_beside_is_shown_too(recorded, page, tmp_path):
    cases = recorded.by_fixture[NEWLINE]
    kept, broken = (next(case for case in cases if case.prefix == state) for state in ("kept", "broken"))
    show(page, tmp_path, wb.stepper([kept, broken], engine=kept.engine, beside=broken.engine).static_view().body)
    page.get_by_role("tab", name="Next turn kept, broken").click()
    expect(page.get_by_role("tabpanel")).to_contain_text("prefix broken")
