"""Attributes and inputs that ONNX does not define."""

import contextlib
import re
from pathlib import Path

import onnx
from import_graphs import parse

import plumb
from overflow_models import Messages

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
SUPPORTED = set(re.findall(r"^\| (\w+) \| \d+ \|", PAGE.read_text(), re.MULTILINE))


def warnings_of(model):
    messages = Messages()
    with contextlib.suppress(plumb.Error):
        plumb.build(model, device="cpu", monitor=messages)
    return [line for line in messages.warnings if "is ignored" in line]


def test_a_misspelt_attribute_is_named_once():
    model = parse("""(float[2, 3] x) => (float[] y) {
        [first] a = ReduceMean<axis = 1, __hint = 1>(x)
        [second] b = ReduceMean<axis = 0>(x)
        [sum] y = Add(a, b, x)
        unread = Relu<alpha = 1.0>(x)
    }""")
    assert warnings_of(model) == [
        "ReduceMean has no attribute 'axis', so it is ignored, first in node 'first'",
        "Add has no input 2, so it is ignored, first in node 'sum'",
    ]


def test_a_node_that_mixes_two_opsets_forms_has_the_ignored_part_named():
    text = """(float[4, 4] x, int64[1] first, int64[1] last, float low) => (float[] y) {
        [cut] a = Slice<axes = [1]>(x, first, last)
        [bound] y = Clip<max = 1.0>(a, low)
    }"""
    assert warnings_of(parse(text, 13)) == [
        "Slice has no attribute 'axes' in opset 13, so it is ignored, first in node 'cut'",
        "Clip has no attribute 'max' in opset 13, so it is ignored, first in node 'bound'",
    ]
    assert warnings_of(parse(text, 10))[1:] == [
        "Clip has no input 1 in opset 10, so it is ignored, first in node 'bound'"
    ]


def test_every_operator_has_just_the_parts_that_onnx_defines():
    schemas = [s for s in onnx.defs.get_all_schemas_with_history() if not s.domain]
    # Reading turns a Constant's attributes into one.
    names = (SUPPORTED - {"Constant"}) & {schema.name for schema in schemas}
    assert len(names) > 150
    for name in names:
        versions = [schema for schema in schemas if schema.name == name]
        attributes = {a for schema in versions for a in schema.attributes} - {"consumed_inputs"}
        inputs = min(max(schema.max_input for schema in versions), 20)
        model = parse("(float[2] x) => (float[] y) { [n] y = Relu(x) }")
        node = onnx.helper.make_node(
            name, ["x"] * (inputs + 1), ["y"], "n", **dict.fromkeys([*attributes, "other"], 1)
        )
        model.graph.node[0].CopyFrom(node)
        parts = ["attribute 'other'"] + [f"input {inputs}"] * (inputs < 20)
        assert [line for line in warnings_of(model) if "in opset" not in line] == [
            f"{name} has no {part}, so it is ignored, first in node 'n'" for part in parts
        ]
