"""LSTM, GRU and RNN as one kernel, against the reference."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from exactness import assert_exact_and_repeatable, shapes_of, tactics_at

import plumb
from recurrent_models import Layer
from small_models import parse

LAYERS = [
    Layer("lstm", 70),
    Layer("lstm", 1, "reverse", lengths=False, batch_first=True),
    Layer("gru", 131, "forward", constant_weights=False),
    Layer("gru", 16, batch_first=True),
    Layer("tanh", 33, "reverse"),
    Layer("relu", 450, lengths=False),
]


def kinds(engine):
    return [kernel.kind for kernel in engine.inspect().kernels]


@pytest.mark.parametrize("layer", LAYERS, ids=str)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_cpu_runs_a_layer_at_any_length_and_batch(layer, precision):
    model = layer.model()
    engine = plumb.build(model, device="cpu", precision=precision)
    assert kinds(engine).count("recurrent") == 1
    for steps, batch in [(7, 1), (4, 29), (1, 3), (0, 2), (3, 0)]:
        assert_exact_and_repeatable(engine, model, layer.inputs(steps, batch), precision)


@pytest.mark.parametrize("batch", [1, 40])
def test_the_number_of_threads_changes_no_bit(batch):
    layer = Layer("lstm", 300)
    one, five = (
        plumb.build(layer.model(), device="cpu", threads=n).run(layer.inputs(5, batch))
        for n in (1, 5)
    )
    assert all(one[name].tobytes() == five[name].tobytes() for name in one)


@pytest.mark.parametrize(
    "attributes",
    [
        "clip = 0.4,",
        "input_forget = 1,",
        'activations = ["Sigmoid", "Tanh", "Tanh", "HardSigmoid", "Tanh", "Tanh"],',
    ],
)
def test_an_option_that_the_kernels_lack_makes_a_loop(attributes):
    layer = Layer("lstm", 6, attributes=attributes)
    engine = plumb.build(layer.model(), device="cpu")
    assert "recurrent" not in kinds(engine)
    assert_exact_and_repeatable(engine, layer.model(), layer.inputs(5, 3), "fp32")


@pytest.mark.parametrize(
    "options", [{"disable": ["fuse-recurrence"]}, {"disable": ["to_y"]}, {"fusion": False}]
)
def test_the_fused_layer_can_be_switched_off(options):
    layer = Layer("gru", 6)
    engine = plumb.build(layer.model(), device="cpu", **options)
    assert "recurrent" not in kinds(engine)
    assert_exact_and_repeatable(engine, layer.model(), layer.inputs(5, 3), "fp32")


def test_a_layer_of_constants_runs():
    layer = Layer("tanh", 4, "forward")
    model = parse(
        """g (float[1] offset) => (float[] y) {
            all = RNN <hidden_size = 4> (x, w, r, b)
            y = Add(all, offset)
        }""",
        x=layer.inputs(3, 2)["x"],
        **layer.weights(),
    )
    feed = {"offset": np.float32([1])}
    assert_exact_and_repeatable(plumb.build(model, device="cpu"), model, feed, "fp32")


def test_a_state_that_outgrows_fp16_is_recovered(any_plan):
    model = parse(
        """g (float[t, 1, 1] x) => (float[] last) {
            "", last = RNN <hidden_size = 1, activations = ["Relu"]> (x, w, r)
        }""",
        w=np.ones((1, 1, 1), np.float32),
        r=np.full((1, 1, 1), 2, np.float32),
    )
    engine = plumb.build(model, device=any_plan, precision="fp16")
    assert engine.run({"x": np.ones((20, 1, 1), np.float32)})["last"].item() == 2**20 - 1


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_check_passes_a_fused_layer(precision):
    layer = Layer("lstm", 48)
    assert plumb.check(
        layer.model(), layer.inputs(30, 4), device="cpu:gpu-plan", precision=precision
    )


def build_with(layer, precision, tactic, feed):
    """`tactic` is "stepwise-sS", or "{block,cluster,grid}N-sS" for N blocks and S samples.

    The latter is of the persistent kind, unless "warpwise-" comes first.
    """
    *warpwise, team, samples = tactic.split("-")
    teams = [
        "stepwise",
        *(f"{kind}{n}" for kind in ("block", "cluster", "grid") for n in range(133)),
    ]
    others = [f"tactic:recurrent*-{other}-s*" for other in teams if other != team]
    others += [f"tactic:recurrent*-s{2**n}" for n in range(7) if f"s{2**n}" != samples]
    others += [f"tactic:recurrent-{'persistent' if warpwise else 'warpwise'}-*"]
    others += [f"tactic:{name}*" for name in ("cu", "wgmma", "mma", "fma", "dot", "matvec")]
    options = {"precision": precision, "disable": others, "opt_shapes": shapes_of(feed)}
    engine = plumb.build(layer.model(), device="cuda", **options)
    if not any(name.endswith(tactic) for name in tactics_at(engine, feed)):
        pytest.skip(f"this GPU has no {tactic}")
    return engine


KERNELS = [
    (Layer("lstm", 70), "fp16", "block1-s4", 6),
    (Layer("lstm", 250), "fp16", "cluster8-s2", 5),
    (Layer("gru", 500, "forward"), "bf16", "cluster16-s16", 19),
    (Layer("lstm", 1000, lengths=False), "fp16", "grid63-s16", 35),
    (Layer("gru", 131, "reverse", constant_weights=False), "fp32", "cluster2-s2", 3),
    (Layer("relu", 450, batch_first=True), "fp32", "grid29-s1", 7),
    (Layer("tanh", 33, "reverse"), "fp32", "block1-s8", 9),
    (Layer("lstm", 70), "fp16", "stepwise-s8", 11),
    (Layer("gru", 33), "fp32", "stepwise-s1", 2),
    (Layer("lstm", 70), "fp16", "warpwise-block1-s4", 6),
    (Layer("gru", 128, "reverse"), "bf16", "warpwise-block1-s8", 11),
    (Layer("lstm", 250, lengths=False), "fp16", "warpwise-cluster8-s8", 9),
    (Layer("relu", 33, batch_first=True), "fp16", "warpwise-cluster2-s4", 5),
]


@pytest.mark.gpu
@pytest.mark.parametrize(("layer", "precision", "tactic", "batch"), KERNELS, ids=str)
def test_each_kind_of_gpu_kernel(layer, precision, tactic, batch):
    engine = build_with(layer, precision, tactic, layer.inputs(9, batch))
    for steps, samples in [(9, batch), (2, 1), (0, batch)]:
        assert_exact_and_repeatable(engine, layer.model(), layer.inputs(steps, samples), precision)


@pytest.mark.gpu
def test_contexts_that_each_need_the_whole_gpu_take_turns():
    layer, precision, tactic, batch = KERNELS[3]
    feed = layer.inputs(9, batch)
    engine = build_with(layer, precision, tactic, feed)
    alone = engine.run(feed)["y"].tobytes()

    def repeats(context):
        return all(context.run(feed)["y"].tobytes() == alone for _ in range(10))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(repeats, [engine.create_context() for _ in range(4)]))


@pytest.mark.parametrize(("declared", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_a_loop_in_fp16_keeps_a_gate_near_one_apart_from_one(declared, dtype, any_plan):
    """Keras's older GRUs reset first. Sigmoid(8) is 0.99966, and the nearest half is 0.99951."""
    model = parse(
        f"g ({declared}[300, 1, 32] x) => (y) {{ y = GRU<hidden_size = 32>(x, w, w, b) }}",
        w=np.random.default_rng(0).normal(0, 0.01, (1, 96, 32)).astype(dtype),
        b=np.repeat([[8, 0, 1, 0, 0, 0]], 32, axis=1).astype(dtype),
    )
    feed = {"x": np.ones((300, 1, 32), dtype)}
    got = plumb.run(model, feed, precision="fp16", device=any_plan)["y"]
    np.testing.assert_allclose(got, plumb.run(model, feed, device="reference")["y"], rtol=5e-3)
