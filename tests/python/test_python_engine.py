import copy
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plumb
from small_models import WEIGHTS, X, dense, dense_answer, lookup, parse, saved


@pytest.fixture(scope="module")
def engine(device):
    return plumb.build(dense(), device=device)


def test_a_model_may_be_a_path_a_proto_or_bytes(tmp_path):
    path = saved(dense(), tmp_path / "dense.onnx")
    for model in (path, str(path), dense(), path.read_bytes(), plumb.Model.load(path)):
        assert_array_equal(plumb.build(model).run({"x": X})["y"], dense_answer(X), strict=True)


def test_an_engine_survives_files_bytes_pickles_and_copies(engine, tmp_path):
    engine.save(tmp_path / "e.plumb")
    for again in (
        plumb.load(tmp_path / "e.plumb"),
        plumb.load(engine.serialize()),
        pickle.loads(pickle.dumps(engine)),
        copy.deepcopy(engine),
    ):
        assert again.options == engine.options
        assert_array_equal(again.run({"x": X})["y"], dense_answer(X))


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        unaligned,
        np.ndarray.tolist,
        lambda x: x.astype(">f4"),
        lambda x: x.astype(ml_dtypes.bfloat16),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
    ],
)
def test_any_layout_of_an_input_gives_the_same_result(engine, disguise):
    assert_array_equal(engine.run({"x": disguise(X)})["y"], dense_answer(X))


def test_an_empty_batch_runs(engine):
    assert engine.run({"x": X[:0]})["y"].shape == (0, 2)


def test_outputs_are_in_the_models_order_and_belong_to_the_caller():
    engine = plumb.build(lookup())
    first = engine.run({"ids": [1], "scale": np.ones((1, 2), np.float32)})
    engine.run({"ids": [2], "scale": np.ones((1, 2), np.float32)})
    assert list(first) == ["scaled", "rows"]
    assert first["rows"].flags.writeable
    assert_array_equal(first["rows"], WEIGHTS[[1]])


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_an_output_never_aliases_an_input(device):
    model = parse("g (double[2] x) => (double[2] y) { y = Identity(x) }")
    x = np.ones(2)
    assert not np.shares_memory(plumb.build(model, device=device).run({"x": x})["y"], x)


def test_keywords_mirror_the_flags():
    engine = plumb.build(
        dense(),
        device="cpu",
        precision="fp16",
        node_precisions={"to_p*": "fp32"},
        min_shapes="x:1x3",
        max_shapes={"x": [4, np.int64(3)]},
        no_fusion=True,
        threads=1,
    )
    assert engine.options == plumb.BuildOptions(
        device="cpu",
        precision="fp16",
        node_precisions=(("to_p*", "fp32"),),
        min_shapes={"x": (1, 3)},
        max_shapes={"x": (4, 3)},
        fusion=False,
        threads=1,
    )
    assert repr(engine) == "<plumb.Engine on cpu, fp16: (x: fp32[N, 3]) -> y: fp32[N, 2]>"


@pytest.mark.parametrize(
    ("error", "cause", "call"),
    [
        (plumb.FileError, "absent.onnx", lambda: plumb.build("absent.onnx")),
        (plumb.FileError, "ONNX", lambda: plumb.load(dense().SerializeToString())),
        (plumb.UsageError, "not a int", lambda: plumb.build(3)),
        (plumb.UsageError, "'fp61'", lambda: plumb.build(dense(), precision="fp61")),
        (plumb.UsageError, "no build option 'fp16'", lambda: plumb.build(dense(), fp16=True)),
        (plumb.UsageError, "--weights int4", lambda: plumb.build(dense(), precision="int4")),
        (plumb.UsageError, "give a dict", lambda: plumb.build(dense(), node_precisions="*=fp32")),
        (plumb.UsageError, "threads cannot be", lambda: plumb.build(dense(), threads="two")),
        (plumb.UsageError, "by input name", lambda: plumb.build(dense(), max_shapes=(4, 3))),
        (plumb.InputError, "by name", lambda: plumb.build(dense()).run(X)),
        (plumb.InputError, "'x' is 3x2", lambda: plumb.run(dense(), {"x": X.T})),
        (plumb.InputError, "'x' holds <U", lambda: plumb.run(dense(), {"x": "text"})),
        (plumb.InputError, "'x' holds object", lambda: plumb.run(dense(), {"x": None})),
        (
            plumb.UnsupportedError,
            "Frob",
            lambda: plumb.build(parse("g (float[2] x) => (float[2] y) { y = Frob(x) }")),
        ),
    ],
)
def test_errors_are_typed(error, cause, call):
    with pytest.raises(error, match=cause):
        call()


def test_notes_go_to_the_logger(caplog):
    with caplog.at_level(logging.WARNING, "plumb"):
        plumb.build(dense()).run({"x": X.astype(np.float64)})
    assert "'x'" in caplog.text and "fp32" in caplog.text


@pytest.fixture
def ctrl_c():
    """A process that a shell starts in the background ignores SIGINT, and so would these tests."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_stops_a_build(ctrl_c):
    stages = []

    class Interrupting(plumb.Monitor):
        def progress(self, stage, done, total):
            stages.append(stage)
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        plumb.build(dense(), monitor=Interrupting())
    assert len(stages) == 1


def test_ctrl_c_from_outside_stops_long_work_which_leaves_other_threads_running(ctrl_c):
    engine = plumb.build(dense(), device="cpu")
    # The timer needs the GIL to fire, and the benchmark would not end in a day without it.
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        plumb.bench(engine, duration=86_400)


def test_threads_share_an_engine(engine):
    def is_right(rows):
        x = np.tile(X, (rows, 1)) * rows
        return np.array_equal(engine.run({"x": x})["y"], dense_answer(x))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, list(range(1, 9)) * 10))


def test_a_context_works_in_the_callers_buffers():
    context = plumb.build(dense(), device="cpu").create_context()
    x, y = X.copy(), np.zeros((2, 2), np.float32)
    context.bind_input("x", x)
    context.bind_output("y", y)
    assert context.output_shape("y") == (2, 2)
    x *= 2
    context.enqueue()
    context.synchronize()
    assert_array_equal(y, dense_answer(2 * X))
    assert np.shares_memory(np.from_dlpack(context.output("y")), y)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((2, 2), np.int32), "int32"),
        (np.zeros((2, 4), np.float32)[:, ::2], "contiguous"),
        (np.frombuffer(bytes(16), np.float32), "read-only"),
    ],
)
def test_an_unfit_output_buffer_is_refused(array, cause):
    with pytest.raises(plumb.InputError, match=cause):
        plumb.build(dense(), device="cpu").create_context().bind_output("y", array)


def test_an_object_with_dlpack_alone_is_an_input(engine, device):
    first = engine.create_context()
    first.run({"x": X})
    negate = plumb.build(
        parse("g (float[N, 2] y) => (float[N, 2] z) { z = Neg(y) }"), device=device
    )
    assert_array_equal(negate.run({"y": first.output("y")})["z"], -dense_answer(X), strict=True)


def test_a_context_fed_its_own_output_does_not_keep_itself_alive(device):
    model = parse("g (float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }")
    context = plumb.build(model, device=device).create_context()
    context.run({"x": X})
    context.bind_input("x", context.output("y"))
    core, lone = context._core, object()
    del context
    assert sys.getrefcount(core) == sys.getrefcount(lone)


def test_a_context_taps_statistics(engine):
    context = engine.create_context()
    context.tap("product", statistics_only=True)
    context.run({"x": X})
    statistics = context.tap_statistics("product")
    assert (statistics.element_count, statistics.max) == (4, (X @ WEIGHTS).max())


def test_results_print_as_the_command_line_does(cli, tmp_path):
    path = saved(dense(), tmp_path / "dense.onnx")
    assert f"{plumb.inspect(path)}\n" == cli("inspect", path).stdout
    result = plumb.bench(path, warm_up=0, duration=0)
    assert f"{result.latency_ms.median:.4g} ms median" in repr(pickle.loads(pickle.dumps(result)))


def test_names_from_a_model_are_not_markup_in_a_notebook():
    model = dense()
    model.graph.node[0].name = "<script>"
    page = plumb.inspect(model)._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_options_given_with_an_engine_build_it_again(engine):
    assert plumb.inspect(engine, precision="bf16").precision == "bf16"


def test_the_package_brings_the_command():
    done = subprocess.run([sys.executable, "-m", "plumb", "--version"], capture_output=True)
    assert done.stdout.decode() == f"plumb {plumb.__version__}\n"
