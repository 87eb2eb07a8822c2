import pytest
from accuracy_graphs import Commands


@pytest.fixture
def command(cli, tmp_path):
    return Commands(cli, tmp_path)
