"""Which steps share a kernel on a GPU, and that those kernels compile with the oldest NVRTC."""

import json

import numpy as np
import pytest

from decoder_models import Decoder
from recurrent_models import Layer
from small_models import parse, saved

RIVALS = ["cu*", "*wgmma*", "mma*", "fma*", "dot*", "attention-*x*", "attention-split-cluster?"]


@pytest.fixture
def tactics(cli, machine, tmp_path):
    def of(model, shapes, architecture=90, without=()):
        flags = [f"--disable=tactic:{name}" for name in (*RIVALS, *without)]
        flags += ["--precision=fp16", "--device=cuda", f"--opt-shapes={shapes}", "--json"]
        path = saved(model, tmp_path / "model.onnx")
        done = cli("inspect", path, *flags, env=machine(architecture, 12040))
        assert "is left out" not in done.stderr
        return [kernel["tactic"] for kernel in json.loads(done.stdout)["kernels"]]

    return of


def decoder_shapes(new):
    feed = Decoder().inputs(1, new, 1024)
    return ",".join(f"{name}:{'x'.join(map(str, x.shape))}" for name, x in feed.items())


@pytest.mark.parametrize("architecture", [90, pytest.param(86, marks=pytest.mark.slow)])
def test_a_token_takes_six_kernels_a_layer(tactics, architecture):
    found = tactics(Decoder().model(), decoder_shapes(1), architecture)
    assert [name.removesuffix("-cluster16") for name in found if name != "joined"] == [
        *("matvec-joined", "elementwise-joined", "attention-split"),
        *("matvec", "matvec-joined", "matvec"),
    ]


@pytest.mark.slow
def test_a_prompt_has_products_of_its_own(tactics):
    assert not [name for name in tactics(Decoder().model(), decoder_shapes(9)) if "matvec" in name]


@pytest.mark.parametrize(
    "rest",
    [
        "normed = LayerNormalization(x, gain) p = MatMul(normed, a) y = Mul(p, normed)",
        "p = MatMul(x, a) mixed = Gather <axis = 1> (p, order) q = MatMul(x, b) y = Mul(q, mixed)",
    ],
    ids=["the norm", "another column of its twin"],
)
def test_a_product_that_needs_what_another_block_would_store_stays_apart(tactics, rest):
    random = np.random.default_rng(0)
    weights = {name: random.standard_normal((64, 64), np.float32) for name in "ab"}
    constants = weights | {"gain": weights["a"][0], "order": random.permutation(64)}
    model = parse(f"g (float[n, 64] x) => (float[] y) {{ {rest} }}", **constants)
    found = tactics(model, "x:1x64")
    assert len(found) >= 2 and "joined" not in found


@pytest.mark.parametrize(
    ("architecture", "team"), [(90, "cluster"), pytest.param(86, "grid", marks=pytest.mark.slow)]
)
def test_an_lstm_is_one_persistent_kernel(tactics, architecture, team):
    others = ["*-s1?", "*-s32", "*-s64", "*-s1", "*-s2", "*-s4", "*wise*"]
    model = Layer("lstm", 256, lengths=False).model()
    found = tactics(model, "x:2x8x5,h:2x8x256,c:2x8x256", architecture, others)
    assert sum(name.startswith(f"recurrent-persistent-{team}") for name in found) == 1
