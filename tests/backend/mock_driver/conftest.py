import os

import pytest


@pytest.fixture
def machine(plumb_path, tmp_path):
    """machine(86, 12040) is the environment of one with that GPU and driver, and an empty cache."""
    folder = plumb_path.parent / "tests" / "mock_driver"
    if not folder.exists():
        pytest.skip("needs a build with the CUDA backend")

    def environment(architecture, cuda):
        return os.environ | {
            "LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}",
            "PLUMB_MOCK_GPU": f"{architecture} {cuda}",
            "PLUMB_CACHE_DIR": str(tmp_path / "cache"),
        }

    return environment
