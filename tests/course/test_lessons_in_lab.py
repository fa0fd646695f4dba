"""Where a lesson's text describes more than the first fault, JupyterLab shows that with no step taken."""

import pytest
from lab import Lab, bring_to_top, in_view, serving
from playwright.sync_api import expect


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with serving(folder) as address:
        yield Lab(browser, address, folder)


def take(lab, lesson):
    lab.open(f"notebooks/pitfalls/{lesson}.ipynb")
    lab.run_all()


def assert_shows(stepper, *texts):
    """Each is in the message so far, and on screen when the stepper is."""
    bring_to_top(stepper)
    for text in texts:
        found = stepper.locator("table").get_by_text(text, exact=True).first
        expect(found).to_be_visible()
        assert in_view(found), text


def test_lesson_6_shows_what_each_client_is_left_with(lab):
    take(lab, "06-truncation-and-phantom-calls")
    assert_shows(lab.stepper(0), '{"command": "rm -rf ./build"}', "length")
    assert_shows(lab.stepper(1), '{"command": "rm -rf ./build"}', "length")
    assert_shows(lab.stepper(2), '{"command": "rm -rf ./build', "length")


def test_lesson_7_shows_the_lost_call_and_all_three_broken_characters(lab):
    take(lab, "07-big-chunks-and-split-characters")
    assert_shows(lab.stepper(0), "stop")
    assert in_view(lab.stepper(0).locator(".cell", has_text="Held back").filter(has_text="read_file"))
    assert_shows(lab.stepper(1), "stop", "tool_calls")
    assert_shows(lab.stepper(2), "���")
    expect(lab.stepper(1)).to_contain_text('strategy="every:')


@pytest.mark.parametrize(
    "lesson", ["03-a-marker-inside-a-value", "04-significant-whitespace", "06-truncation-and-phantom-calls"]
)
def test_no_row_of_a_message_is_clipped_and_no_own_parser_is_called_the_engine(lab, lesson):
    take(lab, lesson)
    for stepper in map(lab.stepper, range(4)):
        bring_to_top(stepper)
        table, panel = (stepper.locator(part).bounding_box() for part in ("table.message", ".panel"))
        assert table["y"] + table["height"] <= panel["y"] + panel["height"] + 1
    expect(lab.stepper(0)).not_to_contain_text("The engine")


def test_lesson_11_does_not_call_the_parse_right_that_it_blames(lab):
    take(lab, "11-one-newline")
    expect(lab.stepper(2).locator(".problem")).to_contain_text("This parse causes it")
    expect(lab.stepper(2).locator(".subject")).to_contain_text("message passes")
