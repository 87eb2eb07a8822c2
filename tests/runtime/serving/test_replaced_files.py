import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

import plumb
import small_models
from serving_models import WEIGHTS, WIDTH, normal, product, resize_feed, resized_convolutions

ROWS = {"row": np.array([4000])}
X = {"x": normal(2, WIDTH)}


def table(rows, value):
    graph = "g (int64[N] row) => (float[N, 64] y) { y = Gather(table, row) }"
    return small_models.parse(graph, table=np.full((rows, 64), value, np.float32))


def save_engine(model, path):
    plumb.build(model, device="cpu").save(path)


def save_with_external_data(model, path):
    """`path` is the file of the weights."""
    onnx.save(model, f"{path}.onnx", save_as_external_data=True, location=path.name)


FORMATS = {
    "engine": (save_engine, lambda path, device: plumb.load(path, device=device)),
    "onnx": (onnx.save, lambda path, device: plumb.build(path, device=device)),
    "external": (
        save_with_external_data,
        lambda path, device: plumb.build(f"{path}.onnx", device=device),
    ),
}


@pytest.mark.parametrize("new_rows", [16, 4096])
@pytest.mark.parametrize("kind", FORMATS)
def test_an_engine_keeps_its_answers_when_its_file_is_copied_over(tmp_path, device, kind, new_rows):
    save, load = FORMATS[kind]
    save(table(4096, 1), tmp_path / "live")
    save(table(new_rows, 2), tmp_path / "new")
    engine = load(tmp_path / "live", device)
    shutil.copyfile(tmp_path / "new", tmp_path / "live")
    np.testing.assert_array_equal(engine.run(ROWS)["y"], np.ones((1, 64)))


@pytest.fixture
def live(tmp_path):
    save_engine(product(), tmp_path / "live")
    save_engine(product(-WEIGHTS), tmp_path / "new")
    return tmp_path / "live"


READERS = {
    "save": lambda engine, folder: engine.save(folder / "out"),
    "serialize": lambda engine, folder: engine.serialize(),
    "save_model": lambda engine, folder: engine.model.save(folder / "out"),
    "serialize_model": lambda engine, folder: engine.model.serialize(),
    "read_weight": lambda engine, folder: engine.model.read_weight("w"),
    "refit": lambda engine, folder: engine.with_weights({}),
    "build": lambda engine, folder: plumb.build(engine.model, device="cpu"),
    "quantize": lambda engine, folder: plumb.quantize(engine.model, weights="int8"),
    "check": lambda engine, folder: plumb.check(engine, X),
    "reference": lambda engine, folder: plumb.run(engine.model, X, device="reference"),
}


@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize("reader", READERS)
def test_whatever_needs_the_file_again_says_that_it_has_changed(live, reader, is_cut):
    engine = plumb.load(live)
    live.write_bytes(b"" if is_cut else live.with_name("new").read_bytes())
    with pytest.raises(plumb.FileError, match="live' has changed since it was loaded"):
        READERS[reader](engine, live.parent)
    assert not live.with_name("out").exists()


def test_a_copy_that_keeps_the_size_and_the_time_is_noticed(live):
    engine, before = plumb.load(live), live.stat()
    shutil.copyfile(live.with_name("new"), live)
    os.utime(live, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert live.stat().st_size == before.st_size
    with pytest.raises(plumb.FileError, match="has changed"):
        engine.serialize()


HARMLESS = {
    "renamed_over": lambda live: live.with_name("new").replace(live),
    "moved": lambda live: live.rename(live.with_name("old")),
    "deleted": lambda live: live.unlink(),
    "chmod": lambda live: live.chmod(0o400),
    "saved_over": lambda live: plumb.load(live).save(live),
}


@pytest.mark.parametrize("change", HARMLESS)
def test_a_change_that_leaves_the_contents_is_no_error(live, change):
    engine, contents = plumb.load(live), live.read_bytes()
    HARMLESS[change](live)
    assert engine.serialize() == contents


def test_old_variants_go_on_and_a_new_one_is_refused(tmp_path):
    save_engine(resized_convolutions(1), tmp_path / "live")
    engine = plumb.load(tmp_path / "live")
    right = engine.run(resize_feed(0))["y"]
    (tmp_path / "live").write_bytes(b"")
    with pytest.raises(plumb.FileError, match="has changed"):
        engine.run(resize_feed(50))
    np.testing.assert_array_equal(engine.run(resize_feed(0))["y"], right)


def test_a_file_that_is_cut_during_a_call_fails_the_call_and_not_the_process(live):
    class Cutting(plumb.Monitor):
        def progress(self, stage, done, total):
            if stage == "rewriting":
                live.write_bytes(b"")

    with pytest.raises(plumb.FileError, match="has changed"):
        plumb.load(live, monitor=Cutting())


READS_ITS_OWN_CUT_FILE = """
import mmap, sys, plumb
engine = plumb.load(sys.argv[1])
with open(sys.argv[2], "r+b") as file:
    mapping = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
mapping[-1]
"""


@pytest.mark.parametrize("flags", [[], ["-X", "faulthandler"]])
def test_the_programs_own_bus_errors_are_not_hidden(live, flags):
    command = [sys.executable, *flags, "-c", READS_ITS_OWN_CUT_FILE, live, live.with_name("new")]
    done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=live.parent)
    assert done.returncode == -signal.SIGBUS
    assert ("Bus error" in done.stderr) == bool(flags)
