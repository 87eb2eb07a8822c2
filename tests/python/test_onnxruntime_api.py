"""plumb.onnxruntime, against the same calls on ONNX Runtime itself."""

import inspect
import json
import queue
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import plumb
import plumb.onnxruntime as ort
import small_models
from small_models import BIAS, WEIGHTS, X, dense, dense_answer

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
PROVIDERS = {"cpu": [CPU], "cuda": [CUDA, CPU]}
DENSE = dense().SerializeToString()


def varied_model():
    model = small_models.parse(
        """varied (float[n, 3, ?] x, int64 k, float[1] t)
            => (float[a, b, c] y, int64[?] s, int64 m, int64[3, found] where) {
            y = Add(x, t)
            s = Shape(x)
            m = Neg(k)
            where = NonZero(x)
        }""",
        t=np.float32([0.5]),
    )
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "A model.", "Its graph."
    onnx.helper.set_model_props(model, {"names": "猫\ndog"})
    return model.SerializeToString()


FEED = {"x": X.reshape(1, 3, 2), "k": np.array(3)}


@pytest.fixture(scope="module")
def sessions():
    return [each.InferenceSession(varied_model(), providers=[CPU]) for each in (ort, onnxruntime)]


def test_a_session_describes_its_model_as_onnx_runtime_does(sessions):
    def description(session):
        lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
        meta = session.get_modelmeta()
        return (
            [[(arg.name, arg.type, arg.shape) for arg in args] for args in lists],
            {name: getattr(meta, name) for name in dir(meta) if not name.startswith("_")},
            session.get_providers(),
            session.get_provider_options(),
        )

    assert description(sessions[0]) == description(sessions[1])


@pytest.mark.parametrize(
    ("names", "feed"),
    [
        (None, FEED),
        (["where", "y", "y"], FEED),
        ([], FEED | {"t": np.float32([9])}),
        (["y"], FEED | {"t": None}),
        (["y"], FEED | {"x": X.reshape(1, 3, 2).astype(int).tolist()}),
        (["y"], FEED | {"x": X.T[None]}),
    ],
)
def test_a_run_gives_what_onnx_runtime_gives(sessions, names, feed):
    for ours, theirs in zip(*(session.run(names, feed) for session in sessions), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def terminated(runtime):
    options = runtime.RunOptions()
    options.terminate = True
    return options


@pytest.mark.parametrize(
    "misuse",
    [
        lambda rt, session: session.run(None, {"x": FEED["x"]}),
        lambda rt, session: session.run(None, FEED | {"x": FEED["x"].astype(np.float64)}),
        lambda rt, session: session.run(None, FEED | {"x": X}),
        lambda rt, session: session.run(None, FEED | {"k": np.array("three")}),
        lambda rt, session: session.run(None, FEED | {"z": X}),
        lambda rt, session: session.run(["z"], FEED),
        lambda rt, session: session.run("y", FEED),
        lambda rt, session: session.run(None, FEED, terminated(rt)),
        lambda rt, session: rt.InferenceSession("absent.onnx"),
        lambda rt, session: rt.InferenceSession(b"not a model"),
        lambda rt, session: rt.InferenceSession(dense()),
        lambda rt, session: setattr(rt.SessionOptions(), "intra_op_threads", 1),
    ],
)
def test_a_misuse_raises_the_class_that_onnx_runtime_does(sessions, misuse):
    names = []
    for runtime, session in zip((ort, onnxruntime), sessions, strict=True):
        with pytest.raises(Exception) as raised:
            misuse(runtime, session)
        names.append(raised.type.__name__)
    assert names[0] == names[1]


@pytest.mark.parametrize("name", ["InferenceSession", "IOBinding", "OrtValue"])
def test_methods_take_onnx_runtimes_arguments(name):
    ours, theirs = getattr(ort, name), getattr(onnxruntime, name)
    methods = [m for m in dir(ours) if not m.startswith("_") and hasattr(theirs, m)]
    assert len(methods) > 10
    for method in methods:
        first, second = (inspect.signature(getattr(c, method)).parameters for c in (ours, theirs))
        assert [(p.name, p.default) for p in first.values()] == [
            (p.name, p.default) for p in second.values()
        ], method


def test_session_options_have_onnx_runtimes_defaults():
    for kind in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ort, kind)(), getattr(onnxruntime, kind)()
        for name in (name for name in dir(theirs) if not callable(getattr(theirs, name))):
            if not name.startswith("_"):
                default = getattr(theirs, name)
                assert getattr(ours, name) == getattr(default, "value", default), name


def test_provider_options_are_plumbs_build_options(device):
    options = {
        "precision": "fp16",
        "fusion": "0",
        "max_shapes": "x:4x3",
        "arena_extend_strategy": 1,
    }
    session = ort.InferenceSession(DENSE, providers=[(PROVIDERS[device][0], options)])
    built = session.plumb_engine.options
    assert built.device.startswith(device) and session.get_providers() == PROVIDERS[device]
    assert (built.precision, built.fusion, built.max_shapes) == ("fp16", False, {"x": (4, 3)})
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], dense_answer(X))


def test_an_unavailable_provider_and_a_misspelt_option_are_warned_of():
    with pytest.warns(UserWarning) as warned:
        session = ort.InferenceSession(
            DENSE, None, ["DmlExecutionProvider", CPU], [{}, {"precison": 1}]
        )
    assert ["Dml" in str(warned[0].message), "'precison'" in str(warned[1].message)] == [True] * 2
    assert session.get_providers() == [CPU]


@pytest.mark.parametrize(
    "use",
    [
        lambda: ort.SessionOptions().register_custom_ops_library("libextensions.so"),
        lambda: ort.OrtValue.ortvalue_from_numpy(X, "dml"),
        lambda: ort.InferenceSession(DENSE.replace(b"Relu", b"Frob")),
    ],
)
def test_what_plumb_lacks_raises_not_implemented(use):
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.NotImplemented):
        use()


def test_session_options_fix_sizes_replace_weights_and_profile(tmp_path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.add_free_dimension_override_by_name("N", 2)
    options.add_initializer("b", ort.OrtValue.ortvalue_from_numpy(-BIAS))
    session = ort.InferenceSession(DENSE, options, [CPU])
    assert session.get_outputs()[0].shape == [2, 2] and session.plumb_engine.options.threads == 1
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], (X @ WEIGHTS - BIAS).clip(0))
    events = json.loads(Path(session.end_profiling()).read_text())
    assert events[0]["name"] == "model_run" and "to_product" in events[1]["args"]["nodes"]


def test_a_session_opens_an_engine_file(tmp_path):
    plumb.build(DENSE, device="cpu", precision="fp16").save(tmp_path / "dense.plumb")
    for source in (tmp_path / "dense.plumb", (tmp_path / "dense.plumb").read_bytes()):
        session = ort.InferenceSession(source, providers=[CPU])
        assert session.plumb_engine.options.precision == "fp16"
        np.testing.assert_array_equal(session.run(None, {"x": X})[0], dense_answer(X))


def test_an_overridden_initializer_lasts_for_one_run(sessions):
    feeds = [FEED | {"t": np.float32([9])}, FEED]
    for feed, shift in zip(feeds, (9, 0.5), strict=True):
        values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feed.items()}
        (value,) = sessions[0].run_with_ort_values(["y"], values)
        for got in (sessions[0].run(["y"], feed)[0], value.numpy()):
            np.testing.assert_array_equal(got, FEED["x"] + shift)


def test_the_seed_decides_the_draws_of_later_sessions():
    model = small_models.parse("g (float[2, 3] x) => (float[2, 3] y) { y = RandomNormalLike(x) }")

    def two_draws(seed):
        ort.set_seed(seed)
        session = ort.InferenceSession(model.SerializeToString(), providers=[CPU])
        return [session.run(None, {"x": X})[0].tolist() for _ in range(2)]

    first, other, again = map(two_draws, (0, 7, 0))
    assert first == again and first[0] not in (first[1], *other)


def test_run_async_calls_back_with_outputs_or_an_error():
    session, answers = ort.InferenceSession(DENSE, providers=[CPU]), queue.Queue()
    session.run_async(None, {"x": X}, lambda *answer: answers.put(answer), "mine")
    (y,), user_data, error = answers.get(timeout=60)
    assert (y.tolist(), user_data, error) == (dense_answer(X).tolist(), "mine", "")
    session.run_async(None, {"x": X.T}, lambda *answer: answers.put(answer), None)
    assert "3x2" in answers.get(timeout=60)[2]


@pytest.mark.parametrize("memory_follows", [True, False], ids=["session's memory", "host memory"])
def test_io_binding_writes_to_bound_memory_and_allocates_the_rest(device, memory_follows):
    place = device if memory_follows else "cpu"
    session = ort.InferenceSession(varied_model(), providers=PROVIDERS[device])
    x = ort.OrtValue.ortvalue_from_numpy(FEED["x"].copy(), place)
    y = ort.OrtValue.ortvalue_from_shape_and_type([1, 3, 2], np.float32, place)
    binding = session.io_binding()
    binding.bind_input("x", place, 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_cpu_input("k", np.array(3))
    binding.bind_output("where", place)
    binding.bind_output("y", place, 0, onnx.TensorProto.FLOAT, y.shape(), y.data_ptr())
    binding.bind_output("m", place)
    session.run_with_iobinding(binding)
    earlier = binding.get_outputs()

    x.update_inplace(FEED["x"].clip(0))
    binding.bind_cpu_input("t", np.float32([2]))
    binding.bind_cpu_input("k", np.array(4))
    session.run_with_iobinding(binding)
    where, _, m = binding.copy_outputs_to_cpu()
    np.testing.assert_array_equal(where, np.nonzero(FEED["x"] > 0))
    np.testing.assert_array_equal(y.numpy(), FEED["x"].clip(0) + 2)
    assert m == -4 and [value.device_name() for value in earlier] == [place] * 3
    np.testing.assert_array_equal(earlier[0].numpy(), np.nonzero(FEED["x"]))
    assert earlier[2].numpy() == -3


def test_io_binding_refuses_memory_that_does_not_fit_and_forgets_what_is_cleared(sessions):
    session, binding = sessions[0], sessions[0].io_binding()
    for name, array in FEED.items():
        binding.bind_cpu_input(name, array)
    with pytest.raises(RuntimeError, match="no output is bound"):
        session.run_with_iobinding(binding)
    with pytest.raises(RuntimeError, match=r"tensor\(int32\)"):
        binding.bind_ortvalue_output("s", ort.OrtValue.ortvalue_from_shape_and_type([3], np.int32))
    for name, small in {
        "y": np.zeros((1, 3, 1), np.float32),
        "where": np.zeros((3, 1), int),
    }.items():
        binding.clear_binding_outputs()
        binding.bind_ortvalue_output(name, ort.OrtValue.ortvalue_from_numpy(small))
        with pytest.raises(RuntimeError, match=f"the output '{name}' is"):
            session.run_with_iobinding(binding)
        assert not small.any()
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError, match="'x'.* is missing"):
        session.run_with_iobinding(binding)


def test_ort_values_run_and_share_memory_with_pytorch(device):
    import torch

    session = ort.InferenceSession(DENSE, providers=PROVIDERS[device])
    tensor = torch.zeros(2, 3, device=device)
    value = ort.OrtValue.from_dlpack(tensor)
    assert (value.device_name(), value.data_type(), value.shape()) == (
        device,
        "tensor(float)",
        [2, 3],
    )
    assert torch.from_dlpack(value).data_ptr() == tensor.data_ptr()
    for x in (X, -X):
        tensor.copy_(torch.tensor(x))
        (y,) = session.run_with_ort_values(None, {"x": value})
        np.testing.assert_array_equal(y.numpy(), dense_answer(x))
        np.testing.assert_array_equal(session.run(None, {"x": value})[0], dense_answer(x))


def test_install_serves_imports_of_onnxruntime_without_the_package(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('the package is not installed')")
    small_models.saved(dense(), tmp_path / "dense.onnx")
    program = """
import plumb.onnxruntime
plumb.onnxruntime.install(precision="fp16")
import onnxruntime.capi._pybind_state
from onnxruntime import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
session = InferenceSession("dense.onnx", providers=["CPUExecutionProvider"])
print(session.plumb_engine.options.precision, session.run(None, {"x": [[1, 2, 3]]})[0].tolist())
"""
    shown = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert shown == "fp16 [[0.0, 23.0]]\n"


def test_provider_options_apply_where_no_provider_is_named():
    options = [{"precision": "fp16", "device": "cpu"}]
    session = ort.InferenceSession(dense().SerializeToString(), provider_options=options)
    assert session.plumb_engine.options.precision == "fp16"
