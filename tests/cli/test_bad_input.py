"""Bad input gets one message that names the cause, the documented status, and harms no file."""

import os
import re
import resource
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import plumb
from small_models import X, dense, parse, saved

pytestmark = pytest.mark.usefixtures("folder")


def refusal(cli, *arguments, status=2, **keywords):
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    done = cli(*arguments, status=status, **keywords)
    assert done.stdout == ""
    assert done.stderr.count("error: ") == 1, done.stderr
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before
    return done.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("build dense.onnx", "--output is required; see 'plumb build --help'"),
        ("biuld dense.onnx", "no command 'biuld'; the commands are build, "),
        ("run dense.onnx --fp16", "--fp16"),
        ("run dense.onnx --threads -1", "not a number of 0 or more"),
        ("run dense.onnx --precision half8", "'half8'.*fp16"),
        ("run dense.onnx --device tpu", "'tpu'.*cuda"),
        ("run dense.onnx --shapes x:2by3", "2by3"),
        ("run dense.onnx --shapes z:2x3", "'z'"),
        ("run dense.onnx --tap prodcut", "'prodcut'.*'product'"),
        ("run dense.onnx --disable no_such_rule", "no_such_rule"),
        ("run dense.onnx --node-precision to_y", "NODE=fp32"),
        ("run dense.onnx --inputs absent.npz", "absent.npz.*No such file"),
        ("run dense.onnx --inputs z:in.npz", "neither a file nor INPUT:FILE.*x"),
        ("run dense.onnx --inputs dense.onnx", "not an .npz"),
        ("run absent.onnx", "absent.onnx.*No such file"),
        ("run . ", r"'\.'.*(folder|directory)"),
        ("run in.npz", "in.npz"),
        ("build dense.onnx -o dense.onnx", "the file being read"),
        ("build dense.onnx -o absent/e.plumb", "cannot write 'absent/e.plumb'"),
        ("build dense.onnx -o .", "is a folder"),
        ("build dense.onnx -o in.npz --min-shapes x:4x3 --max-shapes x:2x3", "'x'"),
        ("run dense.onnx --max-shapes x:1x3 --inputs in.npz --save-outputs out.npz", "'x'.*2x3"),
        ("run dense.onnx --inputs in.npz --save-outputs in.npz", "the file being read"),
        ("run dense.onnx --inputs x:in.npz --save-inputs ./in.npz", "the file being read"),
        ("explain dense.onnx --against in.npz --html in.npz", "the file being read"),
        ("run dense.onnx --save-outputs out.pb", "does not write"),
        ("run dense.onnx --disable tactic:any@to_z", "no node has such a name"),
        ("check dense.onnx --tolerance product:1e-9", "'product', which is not an output"),
    ],
)
def test_a_bad_command_line(cli, line, cause):
    assert re.search(cause, refusal(cli, *line.split()))


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"X": X}, "'X'.*'x'|'x'.*'X'"),
        ({}, "'x'"),
        ({"x": X, "extra": X}, "'extra'"),
        ({"x": X.T}, "'x' is 3x2.*N"),
        ({"x": X[0]}, "'x' is 3.*N"),
        ({"x": X > 0}, "'x'.*bool.*fp32"),
    ],
)
def test_a_wrong_input(cli, inputs, cause):
    np.savez("wrong.npz", **inputs)
    arguments = ["run", "dense.onnx", "--inputs", "wrong.npz", "--save-outputs", "in.npz"]
    assert re.search(cause, refusal(cli, *arguments))


def test_integers_that_do_not_fit(cli):
    saved(parse("g (int32[1] x) => (int32[1] y) { y = Neg(x) }"), "int.onnx")
    np.savez("big.npz", x=[2**40])
    assert re.search("'x'.*int32", refusal(cli, "run", "int.onnx", "--inputs", "big.npz"))


def test_an_index_out_of_range(cli):
    np.savez("far.npz", ids=[3], scale=np.ones((1, 2), np.float32))
    assert "to_rows" in refusal(cli, "run", "lookup.onnx", "--inputs", "far.npz")


def test_a_channels_last_image(cli):
    saved(parse("g (float[N, 3, 8, 8] x) => (float[N, 3, 8, 8] y) { y = Neg(x) }"), "image.onnx")
    np.save("image.npy", np.zeros((1, 8, 8, 3), np.float32))
    assert "channels-last" in refusal(cli, "run", "image.onnx", "--inputs", "image.npy")


def test_a_raw_file_of_the_wrong_length(cli):
    X.ravel()[:5].tofile("x.bin")
    assert "20 bytes of data, but fp32 of shape 2x3 takes 24" in refusal(
        cli, "run", "dense.onnx", "--inputs", "x:x.bin"
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (dense().SerializeToString()[:-40], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "LFS"),
        (b"<!DOCTYPE html><html>Not found</html>", "HTML|web page"),
        (b"ftrt" + bytes(64), "TensorRT"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_cut_or_foreign_model(cli, content, cause):
    Path("model.onnx").write_bytes(content)
    assert re.search(f"model.onnx.*({cause})", refusal(cli, "build", "model.onnx", "-o", "in.npz"))


def test_a_pytorch_checkpoint(cli):
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02}q\x00.")
    assert "PyTorch" in refusal(cli, "run", "model.pt")


def test_missing_external_data(cli):
    onnx.save(
        dense(), "m.onnx", save_as_external_data=True, location="m.onnx.data", size_threshold=0
    )
    os.remove("m.onnx.data")
    assert "m.onnx.data" in refusal(cli, "run", "m.onnx")


def test_all_unsupported_operators_are_listed_at_once(cli):
    saved(parse("g (float[2] x) => (float[2] y) { a = Frob(x) y = Nicate(a) }"), "odd.onnx")
    message = refusal(cli, "build", "odd.onnx", "-o", "e.plumb")
    assert "Frob" in message and "Nicate" in message


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[: len(data) // 2]])
def test_a_cut_engine(cli, damage):
    Path("e.plumb").write_bytes(damage(plumb.build(dense()).serialize()))
    assert re.search("e.plumb.*(cut|damaged)", refusal(cli, "run", "e.plumb"))


@pytest.mark.skipif(plumb.gpu_count() > 0, reason="needs a machine without a GPU")
def test_cuda_without_a_gpu(cli):
    assert "--device cpu" in refusal(cli, "run", "dense.onnx", "--device", "cuda", status=3)


@pytest.mark.parametrize("line", ["build dense.onnx -o", "run dense.onnx --save-outputs"])
def test_a_write_that_runs_out_of_room_leaves_the_old_file(cli, line):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

    arguments = [*line.split(), "in.npz", "--device=cpu"]
    assert "cannot write 'in.npz'" in refusal(cli, *arguments, preexec_fn=limit_file_size)


def test_a_models_weights_are_not_written_over(cli):
    onnx.save(
        dense(), "split.onnx", save_as_external_data=True, location="w.data", size_threshold=0
    )
    assert "the file being read" in refusal(cli, "build", "split.onnx", "-o", "w.data")


def test_reduce_does_not_write_its_inputs_over_the_given_ones(cli):
    np.savez("small.inputs.npz", x=X)
    flags = ["--inputs", "small.inputs.npz", "--precision", "bf16", "--tolerance", 0]
    assert "small.inputs.npz" in refusal(cli, "reduce", "dense.onnx", *flags, "-o", "small.onnx")


def test_a_folder_of_inputs_is_not_written_over(cli):
    Path("set").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(X), "set/input_0.pb")
    line = "build dense.onnx --tolerance 1 --inputs set -o set/input_0.pb"
    assert "the file being read" in refusal(cli, *line.split())
