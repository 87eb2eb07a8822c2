import re

import pytest

from triton_server import Triton, link_backend


@pytest.fixture(scope="session")
def backends(tmp_path_factory, plumb_path):
    return link_backend(
        plumb_path.parent / "libtriton_plumb.so", tmp_path_factory.mktemp("backends")
    )


@pytest.fixture(scope="session")
def triton(tmp_path_factory, backends):
    with Triton(tmp_path_factory.mktemp("triton"), backends) as server:
        yield server


@pytest.fixture
def name(request):
    """A model's name that no other test has."""
    return re.sub(r"\W", "_", request.node.name)[:120]
