import numpy as np
import pytest

import small_models


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, which holds dense.onnx, its inputs in.npz, and lookup.onnx."""
    monkeypatch.chdir(tmp_path)
    small_models.saved(small_models.dense(), "dense.onnx")
    small_models.saved(small_models.lookup(), "lookup.onnx")
    np.savez("in.npz", x=small_models.X)
    return tmp_path
