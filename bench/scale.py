"""Plumb at the edges of scale: python bench/scale.py [PART...]"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
import psutil
from onnx import TensorProto, helper, numpy_helper

BUILD = Path(__file__).resolve().parents[1] / "build"
sys.path.append(str(BUILD / "python"))

import plumb  # noqa: E402


class Outcome(NamedTuple):
    status: int
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    message: str


def _plumb(*arguments: object, cap_bytes: int = resource.RLIM_INFINITY) -> Outcome:
    start = time.perf_counter()
    with subprocess.Popen(
        [BUILD / "plumb", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (cap_bytes, cap_bytes)),
    ) as process:
        assert process.stderr
        message = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return Outcome(process.returncode, seconds, cpu, usage.ru_maxrss * 1024, message.strip())


def _succeeded(outcome: Outcome) -> Outcome:
    if outcome.status:
        sys.exit(outcome.message)
    return outcome


def _model(
    nodes: list[onnx.NodeProto], shape: list[int | str], constants: list[TensorProto] | None = None
) -> onnx.ModelProto:
    """A graph from x to its last node's output."""
    graph = helper.make_graph(
        nodes,
        "scale",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
        constants or [],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def _blocks(count: int, width: int) -> onnx.ModelProto:
    """Residual blocks of five nodes each, over any batch and length."""
    random = np.random.default_rng(0)
    nodes, constants, x = [], [], "x"
    for k in range(count):
        for name, shape in ((f"w{k}", (width, width)), (f"b{k}", (width,))):
            values = random.normal(0, 0.2, shape).astype(np.float32)
            constants.append(numpy_helper.from_array(values, name))
        nodes += [
            helper.make_node("MatMul", [x, f"w{k}"], [f"product{k}"]),
            helper.make_node("Add", [f"product{k}", f"b{k}"], [f"biased{k}"]),
            helper.make_node("Tanh", [f"biased{k}"], [f"bent{k}"]),
            helper.make_node("Add", [f"bent{k}", x], [f"sum{k}"]),
            helper.make_node("Softmax", [f"sum{k}"], [x := f"out{k}"], axis=1 + k % 2),
        ]
    return _model(nodes, ["batch", "length", width], constants)


def nodes(folder: Path, device: str) -> None:
    seconds = []
    for count in (5_000, 50_000):
        onnx.save(_blocks(count // 5, 8), folder / "deep.onnx")
        built = _plumb(
            "build", folder / "deep.onnx", "-o", folder / "deep.plumb", "--device", device
        )
        seconds.append(_succeeded(built).seconds)
        print(f"{count} nodes: built in {built.seconds:.2f} s ({built.cpu_seconds:.2f} s of CPU)")
    print(f"ten times the nodes take {seconds[1] / seconds[0]:.1f} times as long")


def _padded_windows(layers: int) -> onnx.ModelProto:
    """Each layer pads its length to a window, as Swin does, and takes a softmax in each."""
    body = "".join(
        f"""size{k} = Shape <start=1, end=2> (x{k})
        window{k} = Constant <value_ints=[{3 + k % 5}]> ()
        rest{k} = Mod (size{k}, window{k})  short{k} = Sub (window{k}, rest{k})
        more{k} = Mod (short{k}, window{k})  pads{k} = Concat <axis=0> (zeros, more{k})
        padded{k} = Pad (x{k}, pads{k})  whole{k} = Shape (padded{k})
        cut{k} = Concat <axis=0> (rows, window{k})  windows{k} = Reshape (padded{k}, cut{k})
        mixed{k} = Softmax (windows{k})  x{k + 1} = Reshape (mixed{k}, whole{k})
        """
        for k in range(layers)
    )
    constants = "<int64[3] zeros = {0, 0, 0}, int64[2] rows = {0, -1}>"
    return _parsed(f"(float[b,n] x0) => (float[b,?] x{layers}) {constants} {{ {body} }}")


def _own_batch_names(count: int) -> onnx.ModelProto:
    inputs = ", ".join(f"float[batch{k},8] x{k}" for k in range(count))
    names = ", ".join(f"x{k}" for k in range(count))
    return _parsed(f"({inputs}) => (float[?,?] y) {{ y = Concat <axis=1> ({names}) }}")


def _dense_block(layers: int) -> onnx.ModelProto:
    """Each layer appends to all that came before it."""
    body = "".join(
        f"""mean{k} = ReduceMean <axes=[1]> (x{k})  x{k + 1} = Concat <axis=1> (x{k}, mean{k})
        """
        for k in range(layers)
    )
    return _parsed(f"(float[b,4,n] x0) => (float[b,?,n] x{layers}) {{ {body} }}")


def _wide_split(parts: int) -> onnx.ModelProto:
    names = ", ".join(f"part{k}" for k in range(parts))
    body = " ".join(f"bent{k} = Softmax (part{k})" for k in range(parts))
    joined = f"y = Concat <axis=1> ({names.replace('part', 'bent')})"
    cut = f"{names} = Split <axis=1> (x)"
    return _parsed(f"(float[2,{4 * parts}] x) => (float[2,?] y) {{ {cut} {body} {joined} }}")


def _parsed(text: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> growth {text}')


def growth(_folder: Path, device: str) -> None:
    """Graphs whose cost can grow faster than they do."""
    trials: list[tuple[str, Callable[..., object], Callable[[int], onnx.ModelProto], int]] = [
        ("layers that pad to a window", plumb.build, _padded_windows, 5),
        ("inputs with their own batch names", plumb.build, _own_batch_names, 100),
        ("layers of dense concatenation", plumb.build, _dense_block, 20),
        ("parts of a Split, explained", plumb.explain, _wide_split, 40),
    ]
    for what, command, make, size in trials:
        seconds = []
        for model in (make(size), make(10 * size)):
            start = time.process_time()
            command(model, device=device, threads=1)
            seconds.append(time.process_time() - start)
        print(f"{size} and {10 * size} {what}: {seconds[0]:.3f} and {seconds[1]:.3f} s of CPU")


def weights(folder: Path, device: str) -> None:
    width, layers = 4096, 45
    values = np.random.default_rng(0).normal(0, width**-0.5, (width, width)).astype(np.float32)
    products, constants = [], []
    with open(folder / "large.onnx.data", "wb") as data:
        for k in range(layers):
            tensor = TensorProto(name=f"w{k}", data_type=TensorProto.FLOAT, dims=values.shape)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": "large.onnx.data", "offset": data.tell(), "length": values.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            np.roll(values, k, axis=0).tofile(data)
            constants.append(tensor)
            products.append(
                helper.make_node("MatMul", [f"y{k - 1}" if k else "x", f"w{k}"], [f"y{k}"])
            )
    onnx.save(_model(products, [1, width], constants), folder / "large.onnx")
    size = layers * values.nbytes
    build = ("build", folder / "large.onnx", "-o", folder / "large.plumb", "--device", device)
    for command in (build, ("run", folder / "large.plumb")):
        done = _succeeded(_plumb(*command))
        print(
            f"{command[0]}, {size / 1e9:.1f} GB of weights: {done.seconds:.1f} s,"
            f" peak memory {done.peak_bytes / size:.2f} times the weights"
        )


def _gpu_mib_in_use() -> str:
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return subprocess.check_output(query, text=True).strip()


def threads(_folder: Path, device: str) -> None:
    engine = plumb.build(_blocks(4, 32), device=device, threads=1)
    random = np.random.default_rng(0)
    feeds = [
        engine.sample_inputs({"x": [*random.integers(1, (5, 65)).tolist(), 32]}, seed)
        for seed in range(200)
    ]
    expected = [engine.run(feed)["out3"].tobytes() for feed in feeds]
    contexts = [engine.create_context() for _ in range(8)]

    def work(context: plumb.Context, order: np.ndarray) -> int:
        return sum(context.run(feeds[k])["out3"].tobytes() != expected[k] for k in order)

    with ThreadPoolExecutor(len(contexts)) as pool:
        for done in range(20_000, 100_001, 20_000):
            orders = random.integers(len(feeds), size=(len(contexts), 2_500))
            wrong = sum(pool.map(work, contexts, orders))
            resident = psutil.Process().memory_info().rss / 2**20
            on_gpu = "" if device == "cpu" else f", {_gpu_mib_in_use()} MiB on the GPU"
            print(
                f"8 threads, up to call {done}: {wrong} results differ,"
                f" {resident:.0f} MiB resident{on_gpu}"
            )


def _nested_ifs(depth: int) -> bytes:
    """Written by hand, since protobuf refuses to nest this deeply."""

    def field(number: int, payload: bytes) -> bytes:
        size, prefix = len(payload), bytearray([number << 3 | 2])
        while size > 127:
            prefix.append(size & 127 | 128)
            size >>= 7
        return bytes([*prefix, size]) + payload

    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    return onnx.ModelProto(
        ir_version=9, opset_import=[helper.make_opsetid("", 17)]
    ).SerializeToString() + field(7, graph)


def _past_limits(folder: Path) -> Iterator[tuple[str, list[object]]]:
    def saved(model: onnx.ModelProto | bytes) -> list[object]:
        data = model if isinstance(model, bytes) else model.SerializeToString()
        (folder / "limit.onnx").write_bytes(data)
        return [folder / "limit.onnx"]

    negate = [helper.make_node("Neg", ["x"], ["y"])]
    yield "nesting", saved(_nested_ifs(2000))
    yield "rank", saved(_model(negate, [1] * 1000))
    yield "tensor size", saved(_model(negate, [2**31] * 3))
    chain = [
        helper.make_node("Neg", [f"t{k}" if k else "x"], [f"t{k + 1}"]) for k in range(600_000)
    ]
    yield "node count", saved(_model(chain, [1]))
    extent = numpy_helper.from_array(np.array([2**20] * 3), "extent")
    yield (
        "constant folding",
        saved(_model([helper.make_node("ConstantOfShape", ["extent"], ["y"])], [1], [extent])),
    )
    with (
        zipfile.ZipFile(folder / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("x.npy", "w", force_zip64=True) as member,
    ):
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**30,)}
        np.lib.format.write_array_header_1_0(member, header)
        for _ in range(2**8):
            member.write(bytes(2**24))
    yield "decompression", [*saved(_model(negate, ["n"])), "--inputs", folder / "bomb.npz"]


def limits(folder: Path, _device: str) -> None:
    for name, arguments in _past_limits(folder):
        done = _plumb("run", *arguments, "--device", "cpu", cap_bytes=10**9)
        message = done.message.replace(f"{folder}/", "")[:150]
        print(f"{name}: status {done.status} in {done.seconds:.2f} s under a 1 GB cap: {message}")


PARTS: dict[str, Callable[[Path, str], None]] = {
    part.__name__: part for part in (nodes, growth, weights, threads, limits)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    for part in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[part](Path(scratch), options.device)
