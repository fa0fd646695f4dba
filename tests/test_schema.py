import pytest

from workbench.corpus.own_tools import scenarios_for
from workbench.parser.schema import Schema
from workbench.schema import argument_problems, implied_functions


@pytest.mark.parametrize(
    "bounds",
    [
        {"type": "number", "exclusiveMinimum": 0, "maximum": 0.5},
        {"type": "number", "minimum": 0.25, "exclusiveMaximum": 0.5},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.001},
        {"type": "number", "minimum": 0, "exclusiveMinimum": 10},
        {"type": "integer", "exclusiveMinimum": 0, "maximum": 1},
        {"type": "integer", "exclusiveMinimum": 10**400},
        {"type": "integer", "minimum": 3.5, "maximum": 4.5},
        {"type": "integer", "exclusiveMaximum": -3, "multipleOf": 4},
        {"type": "number", "minimum": 0.11, "maximum": 0.19, "multipleOf": 0.05},
    ],
)
def test_a_tool_gets_calls_however_narrow_its_numbers_range(bounds):
    parameters = {"type": "object", "properties": {"rate": bounds}, "required": ["rate"]}
    scenarios = scenarios_for([{"type": "function", "function": {"name": "tune", "parameters": parameters}}])
    assert [argument_problems(parameters, it.message["tool_calls"][0]["arguments"]) for it in scenarios][:1] == [[]]


@pytest.mark.parametrize(
    ("reference", "types"),
    [
        ("#/$defs/a~1b", {"number"}),
        ("#/$defs/list/anyOf/0", {"boolean"}),
        ("#port", {"string"}),
        ("#/$defs/nowhere", set()),
        ("https://example.invalid/schema.json", set()),
        ("#/properties/value", set()),
    ],
)
def test_a_reference_is_followed_inside_its_own_schema(reference, types):
    definitions = {
        "a/b": {"type": "integer"},
        "list": {"anyOf": [{"type": "boolean"}]},
        "anchored": {"$anchor": "port", "type": "string"},
    }
    schema = Schema.of({"properties": {"value": {"$ref": reference}}, "$defs": definitions})
    assert schema.member("value").types() == types


@pytest.mark.parametrize(
    "root", [None, 3, {"properties": 1}, {"$ref": "#a", "$defs": 1}, {"patternProperties": {"(": {}}}]
)
def test_a_misshapen_schema_says_nothing(root):
    assert Schema.of(root).member("a").item(0).types() == set()


def test_calls_of_one_tool_imply_one_schema():
    [function] = implied_functions([("f", {"a": 1}), ("f", {"b": [True]})])
    assert function["parameters"]["properties"] == {
        "a": {"type": "integer"},
        "b": {"type": "array", "items": {"type": "boolean"}},
    }


@pytest.mark.parametrize(
    ("amount", "fits"), [(19.99, True), (10**400, True), ("text", True), (19.995, False)], ids=range(4)
)
def test_a_multiple_is_one_of_the_numbers_as_they_are_written(amount, fits):
    parameters = {"properties": {"amount": {"$ref": "#/$defs/cents"}}, "$defs": {"cents": {"multipleOf": 0.01}}}
    assert (argument_problems(parameters, {"amount": amount}) == []) is fits


@pytest.mark.parametrize("keyword", ["minimum", "multipleOf"])
def test_a_tool_with_an_infinite_rule_is_left_out(keyword):
    parameters = {"properties": {"count": {"type": "integer", keyword: float("inf")}}, "required": ["count"]}
    tools = [{"name": "odd", "parameters": parameters}, {"name": "plain", "parameters": {}}]
    scenarios = scenarios_for([{"type": "function", "function": tool} for tool in tools])
    assert {it.message["tool_calls"][0]["name"] for it in scenarios} == {"plain"}
