import re

import pytest

from triton_server import Triton, link_backend


@pytest.fixture(scope="session")
def triton(tmp_path_factory, plumb_path):
    folder = tmp_path_factory.mktemp("triton")
    backends = link_backend(plumb_path.parent / "libtriton_plumb.so", folder / "backends")
    with Triton(folder, backends) as server:
        yield server


@pytest.fixture
def name(request):
    """A model's name that no other test has."""
    return re.sub(r"\W", "_", request.node.name)[:120]
