import os

import pytest


@pytest.mark.parametrize(("setting", "threads"), [("1", 1), ("3", 3), ("5,2", 5)])
def test_the_default_thread_count_follows_omp_num_threads(cli, setting, threads):
    assert (
        f", {threads} threads"
        in cli("doctor", env=os.environ | {"OMP_NUM_THREADS": setting}).stdout
    )


def test_doctor_tries_to_write_in_the_cache_folder(cli, tmp_path):
    def doctor(folder):
        return cli("doctor", env=os.environ | {"PLUMB_CACHE_DIR": str(folder)}).stdout

    assert "cannot write" not in doctor(tmp_path / "new" / "cache")
    assert not os.listdir(tmp_path / "new" / "cache")
    (tmp_path / "file").touch()
    assert "cannot write" in doctor(tmp_path / "file" / "cache")
