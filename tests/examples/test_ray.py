"""The Ray examples, on a cluster of two nodes on loopback."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import manual
import plumb
from small_models import lookup

ROWS = 2000


def table():
    random = np.random.default_rng(0)
    return {"ids": random.integers(3, size=ROWS), "scale": random.random((ROWS, 2), np.float32)}


@pytest.fixture(scope="module")
def engine():
    return plumb.build(lookup(), device="cpu")


@pytest.fixture(scope="module")
def session(engine):
    """What ray_session.py saw. It has a process of its own, since Ray leaves threads behind."""
    rows = [{name: column[k].tolist() for name, column in table().items()} for k in range(60)]
    bad = [{"ids": 7, "scale": [1, 1]}, {"ids": 0, "scale": [1]}, {"ids": 0.5, "scale": [1, 1]}]
    bad += [{"ids": "a", "scale": [1, 1]}, {"ids": 0}, [1]]
    # Ray's sockets have paths under this folder, which must therefore be short.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        engine.save(folder / "model.plumb")
        columns = {name: list(column) for name, column in table().items()}
        pyarrow.parquet.write_table(
            pyarrow.table({"row": range(ROWS)} | columns), folder / "table.parquet"
        )
        (folder / "requests.json").write_text(json.dumps(rows[:30] + bad + rows[30:]))
        # Without this file, Ray asks three clouds' metadata services where it is, even with its
        # usage statistics off.
        (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        environment = os.environ | {
            "HOME": name,
            "RAY_TMPDIR": name,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # Or it reports that they are off.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this keeps it on loopback.
            # Or the replica beside the proxy gets every request.
            "RAY_SERVE_PROXY_PREFER_LOCAL_NODE_ROUTING": "0",
            # A busy machine is slow to start these.
            "RAY_worker_niceness": "0",
            "RAY_agent_register_timeout_ms": "300000",
            "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "300",
            "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "300",
            "CUDA_VISIBLE_DEVICES": "",
            "PYTHONPATH": f"{os.environ['PYTHONPATH']}:{manual.ROOT}/examples:{manual.ROOT}/tests",
        }
        command = [sys.executable, Path(__file__).with_name("ray_session.py")]
        subprocess.run(command, cwd=folder, env=environment, check=True, timeout=600)
        return pickle.loads((folder / "seen.pickle").read_bytes())


def test_replicas_on_two_nodes_give_a_single_processs_results(session, engine):
    nodes, sizes = zip(*session["batches"], strict=True)
    assert len(set(nodes)) == 2 and max(map(int, sizes)) > 1
    responses = session["responses"][:30] + session["responses"][-30:]
    assert {status for status, _ in responses} == {200}
    for name, expected in engine.run(table()).items():
        np.testing.assert_array_equal([body[name] for _, body in responses], expected[:60])


def test_bad_requests_fail_alone(session):
    statuses, bodies = zip(*session["responses"][30:-30], strict=True)
    assert set(statuses) == {400}, bodies
    assert "out of range" in bodies[0]["error"] and "scale" in bodies[1]["error"]


def test_the_batch_job_has_every_row_once_after_a_worker_is_killed(session, engine):
    rows = session["table"]
    order = np.argsort(rows["row"])
    np.testing.assert_array_equal(rows["row"][order], np.arange(ROWS))
    for name, expected in engine.run(table()).items():
        np.testing.assert_array_equal(rows[name][order], expected)
    assert session["killed"] in rows["pid"] and len(set(rows["pid"])) == 3
    assert len(set(rows["node"])) == 2


def test_the_cluster_listens_on_loopback_alone(session):
    assert session["addresses"] <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"} and session["addresses"]
