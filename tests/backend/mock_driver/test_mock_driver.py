"""GPUs and drivers that this machine lacks, through a driver that checks launches but runs none."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import small_models
import zoo

TOO_OLD = "driver is too old: it serves CUDA 12.2"


@pytest.fixture
def dense(tmp_path):
    return small_models.saved(small_models.dense(), tmp_path / "dense.onnx")


def findings(cli, env, *flags, status=0):
    report = json.loads(cli("doctor", "--json", *flags, env=env, status=status).stdout)
    return {finding["subject"]: finding for finding in report["findings"]}


@pytest.mark.parametrize("command", [["bench", "--duration", "0"], ["trtexec", "--duration=0"]])
def test_a_timing_on_the_cpu_says_that_the_driver_is_too_old(cli, machine, dense, command):
    model = f"--onnx={dense}" if command[0] == "trtexec" else dense
    done = cli(*command, model, env=machine(86, 12020))
    assert "running on the CPU" in done.stderr and TOO_OLD in done.stderr
    assert "Device      cpu (" in done.stdout


def test_a_driver_without_a_gpu_is_no_cause_for_a_warning(cli, machine, dense):
    done = cli("bench", dense, "--duration", "0", "--json", env=machine(0, 13000))
    assert done.stderr == ""
    assert json.loads(done.stdout)["device"].startswith("cpu (")


def test_asking_for_the_gpu_of_an_old_driver_is_an_error(cli, machine, dense):
    done = cli("run", dense, "--device", "cuda", env=machine(86, 12020), status=3)
    assert TOO_OLD in done.stderr


def test_doctor_finds_an_old_driver_and_its_self_test_does_not_pass_on_the_cpu(cli, machine):
    found = findings(cli, machine(86, 12020), "--self-test", status=1)
    for subject in ("NVIDIA driver", "convolutions in fp16"):
        assert not found[subject]["ok"] and TOO_OLD in found[subject]["detail"]


def test_a_cuda_12_driver_gets_no_library_of_cuda_13(cli, machine):
    found = findings(cli, machine(86, 12040))
    assert found["cuda:0"]["ok"]
    assert found["NVRTC"]["detail"].startswith("12.")
    for library in ("cuBLASLt", "cuDNN"):
        assert found[library]["ok"] or "[cuda12]" in found[library]["detail"]
    assert "libcublasLt.so.13" not in found["cuBLASLt"]["detail"]


def test_a_choice_made_without_a_library_warns_each_time_it_is_used(cli, machine, tmp_path):
    env, engine = machine(86, 12040), tmp_path / "model.plumb"
    if findings(cli, env)["cuBLASLt"]["ok"]:
        pytest.skip("needs a machine without CUDA 12's cuBLAS")
    product = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]>'
        "product (float[256, 256] a, float[256, 256] b) => (float[256, 256] y) { y = MatMul(a, b) }"
    )
    model = small_models.saved(product, tmp_path / "model.onnx")
    build = ("build", model, "-o", engine, "--verbose")
    said = [
        cli(*command, env=env).stderr for command in (build, build, ("run", engine, "--verbose"))
    ]
    assert ["going on without it" in text for text in said] == [True, True, True]
    assert [": chose " in text for text in said] == [True, False, False]


TENSORRT_SCRIPT = """
import ctypes, sys
import plumb.tensorrt as trt

logger = trt.Logger()
builder = trt.Builder(logger)
network = builder.create_network()
assert trt.OnnxParser(network, logger).parse_from_file(sys.argv[1])
engine = builder.build_engine_with_config(network, builder.create_builder_config())
context = engine.create_execution_context()
context.set_input_shape("x", (2, 3))
buffers = [ctypes.c_uint64(), ctypes.c_uint64()]
for buffer in buffers:
    ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(buffer), ctypes.c_size_t(64))
context.execute_v2([buffer.value for buffer in buffers])
"""


def test_a_tensorrt_script_on_an_old_driver_gets_an_error_and_no_crash(machine, dense):
    command = [sys.executable, "-c", TENSORRT_SCRIPT, dense]
    done = subprocess.run(command, env=machine(86, 12020), capture_output=True, text=True)
    assert done.returncode == 1
    assert "'x' is in a GPU's memory, but this engine runs on the CPU" in done.stderr
    assert TOO_OLD in done.stdout + done.stderr


@pytest.mark.slow
def test_the_self_test_fails_a_gpu_that_computes_nothing(cli, machine):
    found = findings(cli, machine(86, 12040), "--self-test", status=1)
    tests = [finding for subject, finding in found.items() if " in fp" in subject]
    assert len(tests) == 8
    assert all(not test["ok"] and test["detail"].startswith("on cuda:0: ") for test in tests)


QUICK = [("resnet", 75, 12040), ("bert", 89, 12040), ("bert", 120, 13000)]
EVERY = [
    pytest.param(model, architecture, cuda, marks=pytest.mark.slow)
    for model in ("resnet", "mobilenet_v3", "bert", "llama_cache", "bilstm", "detector")
    for architecture in (75, 80, 86, 87, 89, 90, 100, 120)
    for cuda in (12040, 13000)
    # NVRTC 12.4 is older than Blackwell.
    if (model, architecture, cuda) not in QUICK and (architecture < 100 or cuda == 13000)
]


@pytest.mark.parametrize(("model", "architecture", "cuda"), QUICK + EVERY)
def test_a_real_model_builds_loads_and_launches(cli, machine, tmp_path, model, architecture, cuda):
    label, engine, env = f"{model}-fixed", tmp_path / "model.plumb", machine(architecture, cuda)
    zoo.ensure_exported([f"{name}-fixed" for name in {model, *(case[0] for case in QUICK)}])
    built = cli("build", zoo.model_path(label), "-o", engine, "--precision", "fp16", env=env)
    assert "is left out" not in built.stderr

    # The file holds all that it needs, so a load adds nothing to a new cache.
    env["PLUMB_CACHE_DIR"] = str(tmp_path / "new")
    inputs = zoo.FOLDER / label / "in_0.npz"
    timed = cli("bench", engine, "--inputs", inputs, "--duration", "0", "--json", env=env)
    assert json.loads(timed.stdout)["device"] == f"cuda:0 (Mock sm_{architecture})"
    assert not [path for path in (tmp_path / "new").rglob("*") if path.is_file()]


@pytest.fixture
def product(tmp_path):
    graph = "f (float16[64, 64] x) => (float16[64, 64] y) { y = MatMul(x, w) }"
    model = small_models.parse(graph, w=np.ones((64, 64), np.float16))
    return small_models.saved(model, tmp_path / "product.onnx")


def test_an_engine_that_is_built_as_another_gpu_stays_so(cli, machine, product, tmp_path):
    engine, env = tmp_path / "model.plumb", machine(90, 13000)
    off = ["--disable", "tactic:tiled", "--disable", "tactic:dot*"]
    cli("build", product, "-o", engine, "--as-gpu", "sm_75", *off, env=env)
    found = json.loads(cli("inspect", engine, "--json", env=env).stdout)
    assert found["as_gpu"] == "sm_75"
    assert "Mock sm_90 as sm_75" in found["device"]
    assert [kernel["tactic"][:4] for kernel in found["kernels"]] == ["mma-"]


@pytest.mark.parametrize(
    ("flags", "name"), [([], "Mock sm_89 as sm_80"), (["--as-gpu", "sm_89"], "Mock sm_89")]
)
def test_the_variable_holds_unless_the_flag_names_a_gpu(cli, machine, dense, flags, name):
    env = machine(89, 13000) | {"PLUMB_AS_GPU": "sm_80"}
    timed = cli("bench", dense, "--duration", "0", "--json", *flags, env=env)
    assert json.loads(timed.stdout)["device"] == f"cuda:0 ({name})"


@pytest.mark.parametrize(
    ("at_hand", "wanted", "status", "message"),
    [
        (86, "sm_89", 3, "is sm_86, and cannot run the code of sm_89"),
        (120, "sm_90", 3, "is sm_120, and cannot run the code of sm_90"),
        (90, "A100", 2, "unknown GPU architecture 'A100'; choose one of sm_75, sm_80"),
        (0, "sm_86", 3, "GPU"),
    ],
)
def test_code_that_a_gpu_cannot_run_is_refused(
    cli, machine, dense, at_hand, wanted, status, message
):
    done = cli("run", dense, "--as-gpu", wanted, env=machine(at_hand, 13000), status=status)
    assert message in done.stderr


@pytest.fixture
def wide_layer(tmp_path):
    text = "g (float[2048,2048] a, float[2048,2048] b) => (float[2048,2048] y) { y = MatMul(a, b) }"
    return small_models.saved(small_models.parse(text), tmp_path / "wide.onnx")


def test_a_slow_build_says_why_and_what_would_be_faster(cli, machine, wide_layer, tmp_path):
    def notes(*flags):
        off = ["--disable", "tactic:*ma-*", "--disable", "tactic:cu*"]
        engine, env = tmp_path / "wide.plumb", machine(90, 13000)
        return cli("build", wide_layer, "-o", engine, *off, *flags, env=env).stderr

    default = notes()
    assert "'tiled', the slow kernel of last resort" in default
    assert default.count("--precision fp16 is estimated to be") == 1
    assert "--precision fp16" not in notes("--precision", "fp32")


def test_the_index_of_a_ninth_axis_does_not_hide_a_type(cli, machine, tmp_path):
    sizes, order = [2, 3] * 5, list(range(10))[::-1]
    model = small_models.parse(
        f"g (int8{sizes} x) => (int8[] y) {{ t = Transpose<perm = {order}>(x) y = Abs(t) }}"
    )
    path = small_models.saved(model, tmp_path / "model.onnx")
    done = cli("inspect", path, "--device", "cuda", "--json", env=machine(86, 13000))
    assert len(json.loads(done.stdout)["kernels"]) == 1 and "is left out" not in done.stderr
