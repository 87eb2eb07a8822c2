"""Reading and writing ONNX files. The onnx package writes them, and NumPy gives the answers."""

import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import plumb

X = np.arange(512, dtype=np.float32)
OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]


def model_of(nodes, initializers=(), functions=(), outputs=("y",), **more):
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [512])]
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [512]) for name in outputs]
    graph = helper.make_graph(nodes, "g", inputs, results, initializers, **more)
    return helper.make_model(graph, opset_imports=OPSETS, functions=functions)


def adding():
    return model_of([make_node("Add", ["x", "w"], ["y"])], [numpy_helper.from_array(2 * X, "w")])


def run(model, output="y"):
    return plumb.build(model, device="reference").run({"x": X})[output]


def save_external(path, location="model.onnx.data", **entries):
    """Save the model, whose weights the caller puts in place."""
    model = adding()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "uint64",
        "float16",
        "float32",
        "float64",
    ],
)
def test_every_type_is_read_from_either_encoding(dtype, raw):
    values = np.array([0, 1, -1, 100]).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    model = model_of(
        [make_node("Identity", ["w"], ["y"])],
        [helper.make_tensor("w", code, [4], values.tobytes() if raw else values, raw)],
    )
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", code, [4]))
    assert run(model).tolist() == values.tolist()


@pytest.mark.parametrize("indices", [[3, 300], [[0, 3], [1, 44]]])
def test_a_sparse_initializer_is_made_dense(indices):
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.float32([5, 7]), "w"),
        numpy_helper.from_array(np.int64(indices)),
        [2, 256],
    )
    nodes = [make_node("Reshape", ["w", "flat"], ["y"])]
    y = run(
        model_of(
            nodes, [numpy_helper.from_array(np.int64([-1]), "flat")], sparse_initializer=[sparse]
        )
    )
    assert dict(zip(np.flatnonzero(y), y[y != 0], strict=True)) == {3: 5, 300: 7}


def test_an_initializer_that_is_also_an_input_is_a_constant():
    model = adding()
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [512]))
    assert [info.name for info in plumb.Model.parse(model.SerializeToString()).inputs] == ["x"]


def function(name, nodes, outputs=("b",), **more):
    return helper.make_function("local", name, ["a"], outputs, nodes, OPSETS, **more)


def test_functions_are_inlined_with_their_attributes_defaults_and_own_names():
    slope = make_node("LeakyRelu", ["x"], ["b"])
    slope.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    slope.attribute[0].ref_attr_name = "slope"
    inner = function(
        "Inner",
        [make_node("Neg", ["a"], ["x"]), slope],
        attribute_protos=[helper.make_attribute("slope", 0.5)],
    )
    calls = [
        make_node("Inner", ["a"], ["x"], domain="local", slope=-3.0),
        make_node("Inner", ["x"], ["b"], domain="local"),
    ]
    outer = function("Outer", calls, outputs=["b", "a"])
    model = model_of(
        [make_node("Outer", ["x"], ["y", "same"], domain="local")],
        functions=[outer, inner],
        outputs=["y", "same"],
    )
    np.testing.assert_array_equal(run(model), -1.5 * X)
    np.testing.assert_array_equal(run(model, "same"), X)


def test_a_saved_model_is_valid_onnx_with_the_same_content(tmp_path):
    plumb.Model.parse(adding().SerializeToString()).save(tmp_path / "copy.onnx")
    copy = onnx.load(tmp_path / "copy.onnx")
    onnx.checker.check_model(copy, full_check=True)
    assert copy.graph.input == adding().graph.input
    np.testing.assert_array_equal(numpy_helper.to_array(copy.graph.initializer[0]), 2 * X)


def test_a_model_whose_tensors_cannot_be_kept_is_not_saved(tmp_path):
    model = adding()
    model.graph.initializer.append(helper.make_tensor("words", TensorProto.STRING, [1], [b"hi"]))
    with pytest.raises(plumb.UnsupportedError, match="'words'"):
        plumb.Model.parse(model.SerializeToString()).save(tmp_path / "copy.onnx")


@pytest.mark.parametrize("offset", [0, 1, 32, 2**31 + 32])
def test_external_data_is_read_at_any_offset(tmp_path, offset):
    path = save_external(tmp_path / "мой model.onnx", "sub/веса.data", offset=offset)
    (tmp_path / "sub").mkdir()
    with open(tmp_path / "sub/веса.data", "wb") as data:
        data.seek(offset)
        data.write((2 * X).tobytes())
    np.testing.assert_array_equal(run(path), 3 * X)


def test_a_hub_cache_of_links_opens(tmp_path):
    save_external(tmp_path / "blobs/aa")
    (tmp_path / "blobs/bb").write_bytes((2 * X).tobytes())
    folder = tmp_path / "snapshots/main/onnx"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../../blobs/aa")
    (folder / "model.onnx.data").symlink_to("../../../blobs/bb")
    np.testing.assert_array_equal(run(folder / "model.onnx"), 3 * X)
    np.testing.assert_array_equal(
        run(plumb.Model.parse((folder / "model.onnx").read_bytes(), folder)), 3 * X
    )


@pytest.mark.parametrize(
    "location", ["../outside", "sub/../../outside", "{root}/outside", "link", "up/outside"]
)
def test_external_data_stays_inside_the_folder(tmp_path, location):
    (tmp_path / "outside").write_bytes(X.tobytes())
    path = save_external(tmp_path / "model/model.onnx", location.format(root=tmp_path))
    (tmp_path / "model/link").symlink_to("../outside")
    (tmp_path / "model/up").symlink_to("..")
    with pytest.raises(plumb.ModelError, match="model's folder"):
        plumb.Model.load(path)


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 2048\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [(None, r"model\.onnx\.data.*copy that file"), (b"short", "cut short"), (LFS, "git lfs pull")],
)
def test_bad_external_data_is_named(tmp_path, data, message):
    path = save_external(tmp_path / "model.onnx")
    if data:
        (tmp_path / "model.onnx.data").write_bytes(data)
    with pytest.raises(plumb.FileError, match=message):
        plumb.Model.load(path)


def archive(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr(member, "")
    return buffer.getvalue()


FOREIGN = {
    "Git LFS pointer": LFS,
    "PyTorch checkpoint": archive("model/data.pkl"),
    "NumPy archive": archive("x.npy"),
    "pickle": pickle.dumps({"w": 1}),
    "TensorRT engine": b"ftrt" + bytes(64),
    "safetensors": (60).to_bytes(8, "little") + b'{"w":{"dtype":"F32"}}',
    "web page": b"<!DOCTYPE html><title>Sign in</title>",
    "is empty": b"",
    "not an ONNX model": b"Some notes.",
    "cut short": adding().SerializeToString()[:1000],
}


@pytest.mark.parametrize("message", FOREIGN)
def test_a_foreign_file_is_named_for_what_it_is(tmp_path, message):
    (tmp_path / "model.onnx").write_bytes(FOREIGN[message])
    with pytest.raises(plumb.FileError, match=f"model.onnx.*{message}"):
        plumb.Model.load(tmp_path / "model.onnx")


def test_no_start_of_a_file_passes_for_the_whole():
    model = adding()
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for size in range(len(whole)):
        with pytest.raises((plumb.FileError, plumb.ModelError)):
            plumb.Model.parse(whole[:size])


def with_weight(**fields):
    return model_of(
        [make_node("Add", ["x", "w"], ["y"])],
        [TensorProto(name="w", data_type=TensorProto.FLOAT, **fields)],
    )


def doubling_calls(depth):
    functions = [function("F0", [make_node("Neg", ["a"], ["b"])])]
    for i in range(depth):
        twice = [make_node(f"F{i}", [a], [b], domain="local") for a, b in ("at", "tb")]
        functions.append(function(f"F{i + 1}", twice))
    return model_of([make_node(f"F{depth}", ["x"], ["y"], domain="local")], functions=functions)


def huge_sparse():
    values, indices = (
        numpy_helper.from_array(np.float32([1]), "w"),
        numpy_helper.from_array(np.int64([0])),
    )
    return model_of(
        [make_node("Neg", ["w"], ["y"])],
        sparse_initializer=[helper.make_sparse_tensor(values, indices, [2**33])],
    )


INVALID = {
    "reads 'missing'": model_of([make_node("Neg", ["missing"], ["y"])]),
    "already defined": model_of([make_node("Neg", ["x"], ["y"])] * 2),
    "its own result": model_of([make_node("Neg", ["a"], ["y"]), make_node("Neg", ["y"], ["a"])]),
    "nothing gives the output": model_of([make_node("Neg", ["x"], ["z"])]),
    "takes 2048 bytes, but it has 4": with_weight(dims=[512], raw_data=bytes(4)),
    "holds 1 values": with_weight(dims=[512], float_data=[1]),
    "negative size": with_weight(dims=[-1]),
    "the limit is 32": with_weight(dims=[1] * 33),
    "the limit is .* elements": with_weight(dims=[2**40, 2**40]),
    "nest deeper": model_of(
        [make_node("F", ["x"], ["y"], domain="local")],
        functions=[function("F", [make_node("F", ["a"], ["b"], domain="local")])],
    ),
    "limit of": doubling_calls(40),
    "grow past the limit": huge_sparse(),
}


@pytest.mark.parametrize("message", INVALID)
def test_an_invalid_or_outsized_model_is_refused(message):
    with pytest.raises(plumb.ModelError, match=message):
        plumb.Model.parse(INVALID[message].SerializeToString())
