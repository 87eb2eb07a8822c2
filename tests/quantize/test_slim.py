"""slim=True leaves no large float weights in a language model."""

import numpy as np
import pytest

import plumb
from quantized_models import distance, model_of, node, run_in_onnxruntime

RNG = np.random.default_rng(3)
FEED = {"ids": RNG.integers(-2048, 2048, (2, 9))}
# Rows of very different sizes need a scale each.
TABLE = RNG.normal(size=(2048, 64)) * 10 ** RNG.uniform(-2, 0, (2048, 1))


def tied(table, opset=17):
    nodes = [
        node("Gather", "table ids", "rows"),
        node("Transpose", "table", "head"),
        node("MatMul", "rows head"),
    ]
    return model_of(nodes, FEED, {"table": table}, outputs="y rows", opset=opset)


@pytest.mark.parametrize(("dtype", "opset"), [(np.float32, 11), (np.float16, 17)])
def test_a_tied_table_is_left_only_as_codes(any_plan, dtype, opset):
    model = tied(TABLE.astype(dtype), opset)
    engine = plumb.build(model, device=any_plan, weights="int8", slim=True)
    assert len(engine.model.serialize()) < 2.3 * TABLE.size
    rows = plumb.load(engine.serialize()).run(FEED)["rows"].reshape(-1, 64)
    assert max(map(distance, rows, TABLE[FEED["ids"].ravel()])) < 0.02
    theirs = run_in_onnxruntime(engine.model.serialize(), FEED)["rows"]
    assert distance(rows, theirs.reshape(-1, 64)) < 1e-3
    assert plumb.check(engine, FEED).verdict == "passed"


def test_the_table_stays_codes_in_memory():
    engine = plumb.build(tied(TABLE.astype(np.float32)), device="cpu", weights="int8", slim=True)
    assert engine.inspect().memory.weight_bytes < 2.5 * TABLE.size


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (TABLE, {}),
        (TABLE, {"slim": True, "node_precisions": {"to_rows": "fp32"}}),
        (np.sin(np.outer(np.arange(2048), np.arange(64))), {"slim": True}),
    ],
)
def test_a_table_stays_exact_unless_asked_or_if_it_holds_sines(table, options):
    table = table.astype(np.float32)
    rows = plumb.run(tied(table), FEED, device="cpu", weights="int8", **options)["rows"]
    np.testing.assert_array_equal(rows, table[FEED["ids"]])
