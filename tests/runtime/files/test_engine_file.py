"""Engine files and caches, whole and damaged."""

import resource
import signal
from pathlib import Path

import numpy as np
import pytest

import plumb
from small_models import X, dense, dense_answer, parse, saved

FORMAT_1 = Path(__file__).with_name("format_1.plumb")


def fixture_model():
    """What format_1.plumb was built from. Its weights are large enough to be stored apart."""
    table = np.arange(3 * 400, dtype=np.float32).reshape(3, 400) % 7 - 3
    model = parse(
        "f (float[N, 3] x) => (float[N, 400] y) { p = MatMul(x, w) y = Relu(p) }", w=table
    )
    return model, table


def test_a_file_of_format_1_opens_whole(device):
    engine = plumb.load(FORMAT_1, device=device)
    options = engine.options
    assert (options.precision, options.node_precisions) == ("fp16", (("to_y", "fp32"),))
    assert (options.min_shapes, options.opt_shapes) == ({"x": (1, 3)}, {"x": (2, 3)})
    assert (options.max_shapes, options.disable) == ({"x": (8, 3)}, ("fuse-epilogue",))
    np.testing.assert_array_equal(engine.run({"x": X})["y"], np.maximum(X @ fixture_model()[1], 0))


def test_a_saved_engine_needs_no_model_and_gives_the_same_bits(device, tmp_path):
    source = saved(fixture_model()[0], tmp_path / "m.onnx")
    engine = plumb.build(source, device=device, precision="fp16")
    inputs = engine.sample_inputs("x:5x3")
    expected = engine.run(inputs)["y"]
    engine.save(tmp_path / "m.plumb")
    del engine
    source.unlink()
    assert plumb.load(tmp_path / "m.plumb").run(inputs)["y"].tobytes() == expected.tobytes()


def test_an_engine_can_be_saved_over_the_file_that_it_came_from(tmp_path):
    model, table = fixture_model()
    plumb.build(model, device="cpu").save(tmp_path / "m.plumb")
    plumb.load(tmp_path / "m.plumb").save(tmp_path / "m.plumb")
    found = plumb.load(tmp_path / "m.plumb").run({"x": X})["y"]
    np.testing.assert_array_equal(found, np.maximum(X @ table, 0))


def test_a_cut_file_is_refused_wherever_it_is_cut():
    data = plumb.build(dense(), device="cpu").serialize()
    for length in range(len(data)):
        with pytest.raises(plumb.FileError):
            plumb.load(data[:length])


def test_no_changed_byte_gives_a_wrong_answer():
    data = plumb.build(dense(), device="cpu").serialize()
    refused = 0
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= 0x10
        try:
            engine = plumb.load(damaged)
        except plumb.FileError:
            refused += 1
        else:  # The byte was padding between sections.
            np.testing.assert_array_equal(engine.run({"x": X})["y"], dense_answer(X))
    assert refused > len(data) - 4 * 64


def test_a_later_format_asks_for_an_upgrade():
    data = bytearray(FORMAT_1.read_bytes())
    data[8] = 200
    with pytest.raises(plumb.FileError, match=r"format 200.*upgrade"):
        plumb.load(data)


def test_a_save_that_runs_out_of_room_leaves_the_old_file(cli, tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    source = saved(fixture_model()[0], tmp_path / "m.onnx")
    (tmp_path / "m.plumb").write_bytes(b"old")
    cli(
        "build",
        source,
        "-o",
        tmp_path / "m.plumb",
        "--device",
        "cpu",
        status=2,
        preexec_fn=limit_files,
    )
    assert (tmp_path / "m.plumb").read_bytes() == b"old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "m.plumb"]


def test_a_damaged_timing_cache_is_rebuilt(device, tmp_path):
    cache = tmp_path / "timings"
    plumb.build(dense(), device=device, timing_cache=cache)
    whole = cache.read_bytes()
    cache.write_bytes(whole[:-3])
    plumb.build(dense(), device=device, timing_cache=cache)
    assert cache.read_bytes() == whole


def test_another_file_named_as_the_timing_cache_is_not_overwritten(tmp_path):
    (tmp_path / "notes").write_text("precious")
    with pytest.raises(plumb.FileError, match="not a Plumb timing cache"):
        plumb.build(dense(), device="cpu", timing_cache=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "precious"
