"""ONNX Runtime's attention operators, against ONNX Runtime."""

import numpy as np
import pytest
from vendor_nodes import (
    assert_as_onnx_runtime,
    assert_gives,
    assert_same,
    feed_of,
    floats,
    int32,
    one_node,
    onnx_runtime,
    reseed,
)

import plumb

reseed()
setup_function = reseed

ATTENTION, MULTI_HEAD = "com.microsoft.Attention", "com.microsoft.MultiHeadAttention"
GROUP_QUERY, ROTARY = "com.microsoft.GroupQueryAttention", "com.microsoft.RotaryEmbedding"
PADDED = int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
MASKS = {
    "none": None,
    "ends": int32([5, 2]),
    "ends_and_starts": int32([5, 4, 2, 1]),
    "by_key": PADDED,
    "by_query_and_key": int32(floats(2, 5, 5) > -0.5) | np.eye(5, dtype=np.int32),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_projects_and_obeys_each_form_of_mask(mask, any_plan):
    arrays = [floats(2, 5, 16), floats(16, 48) / 4, floats(48), MASKS[mask]]
    assert_as_onnx_runtime(any_plan, ATTENTION, arrays, num_heads=2)


def test_a_mask_of_ends_and_starts_is_recognised_at_any_batch(device):
    model = one_node(
        ATTENTION,
        [floats(2, 5, 16), floats(16, 48), floats(48), int32([0] * 4)],
        open_axes=[(0, 0), (3, 0)],
        num_heads=2,
    )
    engine = plumb.build(model, device=device)
    for batch, mask in [(2, [5, 4, 2, 1]), (4, [5, 4, 2, 1]), (1, [4, 1])]:
        feed = feed_of([floats(batch, 5, 16), floats(16, 48) / 4, floats(48), int32(mask)])
        assert_same(engine.run(feed), onnx_runtime(model, feed))


def test_attention_takes_a_scale_a_bias_a_filter_value_and_narrower_values(any_plan):
    arrays = [floats(2, 5, 12), floats(12, 40) / 4, floats(40), PADDED, None, floats(1, 2, 5, 5)]
    attributes = {"qkv_hidden_sizes": [16, 16, 8], "scale": 0.2, "mask_filter_value": -2.0}
    assert_as_onnx_runtime(any_plan, ATTENTION, arrays, num_heads=2, **attributes)


def test_unidirectional_attention_extends_its_past(any_plan):
    arrays = [floats(2, 2, 16), floats(16, 48) / 4, floats(48), PADDED, floats(2, 2, 2, 3, 8)]
    assert_as_onnx_runtime(any_plan, ATTENTION, arrays, "y present", num_heads=2, unidirectional=1)


@pytest.mark.parametrize("mask", ["none", "ends", "by_key", "by_query_and_key"])
def test_multi_head_attention_obeys_each_form_of_mask(mask, device):
    arrays = [floats(2, 5, 16), floats(2, 5, 16), floats(2, 5, 24), floats(56), MASKS[mask]]
    assert_as_onnx_runtime(device, MULTI_HEAD, [*arrays, floats(2, 1, 5, 5)], num_heads=2)


def test_multi_head_attention_extends_its_past(any_plan):
    new, past = [floats(2, 2, 16) for _ in "qkv"], [floats(2, 2, 3, 8) for _ in "kv"]
    arrays = [*new, floats(48), PADDED, None, *past]
    assert_as_onnx_runtime(any_plan, MULTI_HEAD, arrays, "y k v", num_heads=2, unidirectional=1)


def test_cached_cross_attention_adds_the_bias_to_the_query_alone(device):
    arrays = [floats(2, 3, 16), floats(2, 2, 7, 8), floats(2, 2, 7, 8), floats(48)]
    assert_as_onnx_runtime(device, MULTI_HEAD, arrays, num_heads=2)


@pytest.mark.parametrize("packed", ["qkv", "kv"])
def test_packed_heads_give_what_separate_ones_do(packed, device):
    """ONNX Runtime has these forms only on a GPU."""
    parts, bias = [floats(2, 5, 16) for _ in "qkv"], floats(48)
    separate = [*parts, bias]
    expected = onnx_runtime(one_node(MULTI_HEAD, separate, num_heads=2), feed_of(separate))
    together = np.stack([part.reshape(2, 5, 2, 8) for part in parts[-len(packed) :]], axis=3)
    arrays = [together, None, None, bias] if packed == "qkv" else [parts[0], together, None, bias]
    assert_gives(one_node(MULTI_HEAD, arrays, num_heads=2), feed_of(arrays), expected, device)


def rotary_tables(width):
    angles = np.outer(np.arange(32), 0.7 ** np.arange(width))
    return [np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)]


@pytest.mark.parametrize(
    ("shape", "positions", "width", "attributes"),
    [
        ((2, 3, 32), [[4, 2, 9], [0, 1, 2]], 8, {}),
        ((2, 3, 32), [5], 8, {"interleaved": 1}),
        ((2, 2, 3, 16), [5], 8, {}),
        ((2, 3, 32), [[4, 2, 9], [0, 1, 2]], 4, {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding_takes_positions_or_an_offset(shape, positions, width, attributes, device):
    arrays = [floats(*shape), np.array(positions), *rotary_tables(width)]
    assert_as_onnx_runtime(device, ROTARY, arrays, **attributes)


def grouped(queries, room, lengths, *more, packed=False):
    """The inputs of a node with 4 query heads and 2 key heads, each of size 16."""
    batch = len(lengths)
    new = [floats(batch, queries, width) for width in (64, 32, 32)]
    if packed:
        new = [np.concatenate(new, axis=2), None, None]
    past = [floats(batch, 2, room, 16) for _ in "kv"]
    return [*new, *past, int32(lengths) - 1, int32(max(lengths)), *more]


HEADS = {"num_heads": 4, "kv_num_heads": 2}
LAYOUTS = {
    "prompt": (5, 0, [5, 5]),
    "next_token": (1, 6, [7, 7]),
    "second_prompt": (3, 4, [7]),
    "padded_batch": (1, 6, [7, 4]),
    "past_with_spare_room": (1, 12, [7, 4]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "attributes",
    [{}, {"local_window_size": 3, "rotary_interleaved": 1}, {"softcap": 1.5, "scale": 0.5}],
    ids=["plain", "window", "softcap"],
)
def test_group_query_attention_puts_new_keys_after_each_samples_own(layout, attributes, any_plan):
    arrays = grouped(*LAYOUTS[layout], *rotary_tables(8), packed=not attributes)
    attributes = HEADS | {"do_rotary": 1} | attributes
    assert_as_onnx_runtime(any_plan, GROUP_QUERY, arrays, "y k v", **attributes)


@pytest.mark.parametrize("layout", ["prompt", "padded_batch"])
@pytest.mark.parametrize("extra", ["positions", "bias", "sink", "smooth", "bidirectional"])
def test_group_query_attention_takes_its_optional_parts(layout, extra, device):
    queries, _, lengths = LAYOUTS[layout]
    more = {
        "positions": [np.arange(2 * queries).reshape(2, queries) * 2 + 3],
        "bias": [None, floats(2, 1, queries, max(lengths))],
        "sink": [None, None, floats(4)],
    }.get(extra, [])
    attributes = {"smooth": {"smooth_softmax": 1}, "bidirectional": {"causal": 0}}.get(extra, {})
    arrays = grouped(*LAYOUTS[layout], *rotary_tables(8), *more)
    assert_as_onnx_runtime(device, GROUP_QUERY, arrays, "y k v", do_rotary=1, **HEADS, **attributes)


def test_group_query_attention_normalises_each_head_before_it_rotates(device):
    """ONNX Runtime has this only on a GPU, so it is given Q and K already normalised."""
    arrays, gains = grouped(*LAYOUTS["second_prompt"], *rotary_tables(8)), floats(2, 16)
    normal = list(arrays)
    for k, gain in enumerate(gains):
        heads = arrays[k].reshape(-1, 16)
        unit = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + np.float32(0.5))
        normal[k] = (unit * gain).reshape(arrays[k].shape)
    attributes = HEADS | {"do_rotary": 1, "qk_norm_epsilon": 0.5}
    expected = onnx_runtime(one_node(GROUP_QUERY, normal, "y k v", **attributes), feed_of(normal))
    arrays += [*[None] * 5, *gains]
    model = one_node(GROUP_QUERY, arrays, "y k v", **attributes)
    assert_gives(model, feed_of(arrays), expected, device)


@pytest.mark.parametrize("layout", ["prompt", "padded_batch"])
def test_check_allows_for_rotated_heads_that_are_stored_as_halves(layout, any_plan):
    arrays = grouped(*LAYOUTS[layout], *rotary_tables(8))
    arrays = [x.astype(np.float16) if x.dtype == np.float32 else x for x in arrays]
    model = one_node(GROUP_QUERY, arrays, "y k v", do_rotary=1, **HEADS)
    assert plumb.check(model, feed_of(arrays), device=any_plan).passed
    other = one_node(GROUP_QUERY, arrays, "y k v", do_rotary=1, scale=0.26, **HEADS)
    assert not plumb.check(other, feed_of(arrays), device=any_plan, reference_model=model).passed


def open_group_query():
    batch_and_tokens = [(k, 0) for k in range(6)] + [(0, 1), (1, 1), (2, 1), (3, 2), (4, 2)]
    return one_node(GROUP_QUERY, grouped(1, 6, [7]), "y k v", batch_and_tokens, **HEADS)


def test_one_engine_serves_every_layout_of_the_cache_in_any_order(device):
    model = open_group_query()
    context = plumb.build(model, device=device).create_context()
    for layout in [*LAYOUTS.values(), *reversed(LAYOUTS.values())]:
        feed = feed_of(grouped(*layout))
        assert_same(context.run(feed), onnx_runtime(model, feed), str(layout))


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_length_beyond_the_past_is_an_error(target):
    with pytest.raises(plumb.InputError, match="subject"):
        plumb.build(open_group_query(), device=target).run(feed_of(grouped(1, 3, [7])))


def test_attention_is_one_kernel_with_nothing_to_mask():
    kernels = plumb.build(open_group_query(), device="cpu:gpu-plan").inspect().kernels
    assert [kernel.kind for kernel in kernels].count("attention") == 1
    assert "matmul" not in [kernel.kind for kernel in kernels]


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("more", "outputs", "attributes", "named"),
    [
        ([], "y k v", {"novelty": 1}, "with the attribute 'novelty'"),
        ([], "y k v", {"k_quant_type": "PER_TENSOR"}, "with k_quant_type=PER_TENSOR"),
        ([None] * 5 + [floats(1)], "y k v", {}, "with input 12"),
        ([], "y k v scores", {}, "with output 3"),
    ],
)
def test_a_part_that_is_not_handled_is_refused_by_name(more, outputs, attributes, named, target):
    model = one_node(GROUP_QUERY, grouped(1, 6, [7], *more), outputs, **HEADS, **attributes)
    message = f"(?s){named}.*unoptimised export" if target == "cpu" else "subject"
    with pytest.raises(plumb.UnsupportedError, match=message):
        plumb.build(model, device=target)
