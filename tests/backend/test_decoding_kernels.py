"""A decoder's layer with the kernels for a few rows, against the reference."""

import numpy as np
import pytest
from exactness import assert_exact_and_repeatable, shapes_of, tactics_at

import plumb
from decoder_models import Decoder

SPLITS = ["attention-split", *(f"attention-split-cluster{n}" for n in (4, 8, 16))]
# So that there is nothing to time, and little to compile.
RIVALS = ["cu*", "*wgmma*", "mma*", "fma*", "dot*", "attention-*x*"]


def build_with(model, feed, split, precision="fp16", **options):
    others = [f"tactic:{name}" for name in RIVALS + SPLITS if name != split]
    options |= {"precision": precision, "disable": others, "opt_shapes": shapes_of(feed)}
    return plumb.build(model, device="cuda", **options)


def test_the_plan_for_a_gpu_serves_a_prompt_and_a_token():
    decoder = Decoder()
    engine = plumb.build(decoder.model(), device="cpu:gpu-plan", precision="fp16")
    for sizes in [(2, 11, 0), (3, 1, 150)]:
        assert_exact_and_repeatable(engine, decoder.model(), decoder.inputs(*sizes), "fp16")


def test_a_cache_of_keys_is_not_rescaled_in_every_call():
    rewrites = plumb.inspect(Decoder().model(), device="cpu:gpu-plan", precision="fp16").rewrites
    moved = [one for one in rewrites if "to_k_scaled" in one.sources]
    assert [one.detail for one in moved if one.rule == "attention-scale"] == [""]


def test_keys_that_fit_fp16_only_with_their_factor_are_recovered():
    decoder = Decoder()
    feed = decoder.inputs(1, 1, 5)
    feed["past_k"][0, 0, 2, 0] = -7e4
    engine = plumb.build(decoder.model(), device="cpu:gpu-plan", precision="fp16")
    assert_exact_and_repeatable(engine, decoder.model(), feed, "fp16")


CASES = [
    (Decoder(), "fp16", "attention-split-cluster4"),
    (Decoder(896, 14, 2, 64, 4864), "fp16", "attention-split-cluster16"),
    (Decoder(72, 40, 2, 20, 9000, centred=True), "bf16", "attention-split"),
    (Decoder(264, 2, 2, 128, 72), "fp16", "attention-split-cluster8"),
]


@pytest.mark.gpu
@pytest.mark.parametrize(("decoder", "precision", "split"), CASES, ids=str)
def test_joined_kernels_and_split_keys_at_ragged_sizes(decoder, precision, split):
    model, first = decoder.model(), decoder.inputs(1, 1, 1024)
    engine = build_with(model, first, split, precision)
    tactics = tactics_at(engine, first)
    if split not in tactics:
        pytest.skip(f"this GPU has no {split}")
    assert tactics.count("matvec-joined") == 2 and "elementwise-joined" in tactics
    for sizes in [(1, 1, 1024), (3, 1, 333), (8, 1, 2), (1, 1, 0), (2, 3, 7), (1, 9, 4)]:
        assert_exact_and_repeatable(engine, model, decoder.inputs(*sizes), precision)


@pytest.mark.gpu
def test_an_overflow_in_a_joined_kernel_is_laid_to_its_own_step():
    decoder = Decoder()
    constants = decoder.constants()
    model = decoder.model(wup=constants["wup"] * 1e5, wdown=constants["wdown"] * 1e-2)
    feed = decoder.inputs(1, 1, 1024)
    with pytest.raises(plumb.Error, match="to_gated"):
        build_with(model, feed, CASES[0][2], overflow="error").run(feed)


@pytest.mark.gpu
def test_taps_see_inside_a_joined_kernel_and_change_nothing():
    decoder = Decoder()
    model, feed, taps = decoder.model(), decoder.inputs(2, 1, 1024), ["again", "silu", "q_biased"]
    engine = build_with(model, feed, CASES[0][2])
    exact = plumb.build(model, device="reference").run(feed, taps=taps)
    tapped = engine.run(feed, taps=taps)
    assert tapped["y"].tobytes() == engine.run(feed)["y"].tobytes()
    for name in taps:
        np.testing.assert_allclose(tapped[name], exact[name], atol=3e-3 * np.abs(exact[name]).max())
