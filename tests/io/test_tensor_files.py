import base64
import io
import json
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import plumb

TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def npy_bytes(array, **keywords):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, **keywords)
    return file.getvalue()


def polygraphy_array(array):
    return {"array": base64.b64encode(npy_bytes(array)).decode(), "polygraphy_class": "ndarray"}


def assert_same(got, wanted):
    np.testing.assert_array_equal(got, wanted.astype(wanted.dtype.newbyteorder("=")), strict=True)


@settings(max_examples=150, deadline=None, database=None, derandomize=True)
@given(
    array=arrays.arrays(
        st.sampled_from([order + code for code in TYPES for order in "<>"]),
        arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3),
    ),
    order=st.sampled_from("CF"),
    version=st.sampled_from([(1, 0), (2, 0), (3, 0)]),
)
def test_npy_is_read_in_every_version_type_and_order(tmp_path_factory, array, order, version):
    path = tmp_path_factory.getbasetemp() / "array.npy"
    path.write_bytes(npy_bytes(np.array(array, order=order), version=version))
    assert_same(plumb.read_tensors(path)[0][""], array)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_keeps_names_as_models_have_them(tmp_path, save):
    names = ["/layer1/Conv_output_0", "onnx::Add_7", "input:0", "画像 1", "x.npy", "a/"]
    path = tmp_path / "mes données.npz"
    save(path, **{name: CUBE + i for i, name in enumerate(names)})
    (got,) = plumb.read_tensors(path)
    assert sorted(got) == sorted(names)
    for i, name in enumerate(names):
        assert_same(got[name], CUBE + i)


def test_numpy_reads_what_is_written(tmp_path):
    tensors = {f"/{code}:0": (CUBE % 5).astype(code) for code in TYPES}
    tensors |= {"scalar": np.array(1.5), "empty": np.zeros((0, 3), "i4"), "画": np.ones(1, "f4")}
    plumb.write_outputs(tmp_path / "out.npz", tensors)
    with np.load(tmp_path / "out.npz") as got:
        assert sorted(got) == sorted(tensors)
        for name, array in tensors.items():
            assert_same(got[name], array)
    plumb.write_outputs(tmp_path / "out.npy", {"y": CUBE})
    assert_same(np.load(tmp_path / "out.npy"), CUBE)
    plumb.write_outputs(tmp_path / "out.bin", {"y": CUBE})
    assert (tmp_path / "out.bin").read_bytes() == CUBE.tobytes()
    plumb.write_outputs(tmp_path / "none.npz", {})
    assert list(np.load(tmp_path / "none.npz")) == []


def test_a_refused_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.npy"
    path.write_bytes(b"old")
    with pytest.raises(plumb.FileError, match="cannot hold 2 tensors; save them as .npz"):
        plumb.write_outputs(path, {"a": CUBE, "b": CUBE})
    assert path.read_bytes() == b"old"


def test_an_archive_zipped_on_a_mac_is_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive:
        archive.writestr("x.npy", npy_bytes(CUBE))
        archive.writestr("__MACOSX/._x.npy", b"\0\5\26\7")
    assert list(plumb.read_tensors(tmp_path / "in.npz")[0]) == ["x"]


def test_a_tensor_proto_is_read_with_its_name(tmp_path):
    onnx.save_tensor(onnx.numpy_helper.from_array(CUBE, "x"), tmp_path / "input_0.pb")
    assert_same(plumb.read_tensors(tmp_path / "input_0.pb")[0]["x"], CUBE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_json_is_read_as_windows_saves_it(tmp_path, encoding, newline):
    iterations = [{"画像": polygraphy_array(CUBE)}, {"画像": polygraphy_array(-CUBE)}]
    text = json.dumps(iterations, indent=2, ensure_ascii=False)
    (tmp_path / "in.json").write_text(text, encoding=encoding, newline=newline)
    first, second = plumb.read_tensors(tmp_path / "in.json")
    assert_same(first["画像"], CUBE)
    assert_same(second["画像"], -CUBE)


def test_a_json_file_that_is_not_json_is_refused_by_line(tmp_path):
    (tmp_path / "in.json").write_text("// inputs\n[]")
    with pytest.raises(plumb.FileError, match="parse error at line 1, column 1"):
        plumb.read_tensors(tmp_path / "in.json")


def zip_bytes(name, data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(name, data)
    return file.getvalue()


def with_declared_size(archive, size):
    at = archive.rindex(b"PK\1\2") + 24
    return archive[:at] + size.to_bytes(4, "little") + archive[at + 4 :]


NPY = npy_bytes(CUBE)
NPZ = zip_bytes("x.npy", NPY)
BAD_FILES = {
    "it is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n",
    "looks like a pickle": pickle.dumps({"x": CUBE}),
    "not an .npz, .npy": b"1,2,3\n",
    "inside its .npy header": NPY[:40],
    "has 92 bytes of data.*takes 96; is it cut short": NPY[:-4],
    "version 9": NPY[:6] + b"\x09" + NPY[7:],
    "no valid 'shape'": NPY.replace(b"(2, 3", b"(2,-3"),
    "pickled Python objects": npy_bytes(np.array([{}], object)),
    "structured array": npy_bytes(np.zeros(2, [("a", "f4")])),
    "element type is '<c8'": npy_bytes(np.zeros(2, "c8")),
    "archive is cut short": NPZ[:-30],
    "array 'x': it is damaged": NPZ.replace(CUBE[1, 2].tobytes(), CUBE[0, 0].tobytes()),
    "inflate past the limit": with_declared_size(NPZ, 2**31),
    "torch.save": zip_bytes("archive/data.pkl", b"\x80\2"),
    "JSON is cut short": json.dumps([{"x": polygraphy_array(CUBE)}]).encode()[:-9],
    "nests deeper": b"[" * 100_000,
    "no iterations": b"[]",
    "class 'Tensor', a PyTorch pickle": b'[{"x": {"tensor": "", "polygraphy_class": "Tensor"}}]',
    "not an array as Polygraphy saves one": b'{"x": [1, 2]}',
    "not base64": b'[{"x": {"array": "?"}}]',
    "hold no runner": b'{"lst": [], "polygraphy_class": "RunResults"}',
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_by_path_and_cause(tmp_path, cause):
    (tmp_path / "data").write_bytes(BAD_FILES[cause])
    with pytest.raises(plumb.FileError, match=f"cannot read '.*/data': .*{cause}"):
        plumb.read_tensors(tmp_path / "data")
