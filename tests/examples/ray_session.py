"""Runs both Ray examples on two nodes, in the folder and environment that test_ray.py prepares."""

import http.client
import json
import os
import pickle
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet
import ray
import ray_data
import ray_serve
from ray import serve
from ray.cluster_utils import Cluster

from triton_server import free_ports


def post(port, request):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("POST", "/", json.dumps(request))
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def listening_addresses():
    ours = {child.pid for child in psutil.Process().children(recursive=True)} | {os.getpid()}
    return {c.laddr.ip for c in psutil.net_connections() if c.pid in ours and c.status == "LISTEN"}


class WatchedPredictor(ray_serve.Predictor):
    """Notes the size of each batch, and takes long enough for the next one to gather."""

    folder = Path.cwd()

    def __init__(self, path):
        super().__init__(path)
        run = self.engine.run

        def watched_run(inputs):
            node = ray.get_runtime_context().get_node_id()
            (self.folder / f"batch-{node}-{len(inputs['ids'])}").touch()
            time.sleep(0.1)
            return run(inputs)

        self.engine.run = watched_run
        keep_replica_on_loopback()


def keep_replica_on_loopback():
    """A replica opens a gRPC port on every interface, and Ray has no setting for that."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")


def use_serve():
    ray_serve.Predictor = WatchedPredictor
    (port,) = free_ports(1)
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
    serve.run(ray_serve.application({"path": "model.plumb", "replicas": 2}))
    requests = json.loads(Path("requests.json").read_text())
    with ThreadPoolExecutor(len(requests)) as pool:
        responses = list(pool.map(lambda request: post(port, request), requests))
    batches = [path.name.split("-")[1:] for path in Path().glob("batch-*")]
    seen = {"responses": responses, "batches": batches, "addresses": listening_addresses()}
    serve.shutdown()
    return seen


class DyingPredictor(ray_data.Predictor):
    """Says who ran each row. One worker is killed in its third call, with its results in hand."""

    calls = 0
    folder = Path.cwd()

    def __call__(self, batch):
        results = super().__call__(batch)
        self.calls += 1
        if self.calls == 3 and self.is_first_to_ask():
            os.kill(os.getpid(), signal.SIGKILL)
        self.wait_for_the_others()
        who = {"pid": os.getpid(), "node": ray.get_runtime_context().get_node_id()}
        return results | {key: np.full(len(batch["row"]), value) for key, value in who.items()}

    def is_first_to_ask(self):
        try:
            (self.folder / "killed").symlink_to(str(os.getpid()))
        except FileExistsError:
            return False
        return True

    def wait_for_the_others(self):
        """The job must not end before the second worker, and then the new one, have had rows."""
        (self.folder / f"worker-{os.getpid()}").touch()
        expected = 3 if (self.folder / "killed").is_symlink() else 2
        if len(list(self.folder.glob("worker-*"))) < expected:
            time.sleep(1)


def use_data():
    ray_data.Predictor = DyingPredictor
    table = pyarrow.parquet.read_table("table.parquet")
    source = ray.data.from_arrow(
        [table.take(rows) for rows in np.arange(len(table)).reshape(-1, 50)]
    )
    job = ray_data.predict(source, Path("model.plumb"), workers=2, batch=50)
    (results,) = job.iter_batches(batch_size=2 * len(table))
    return {"table": results, "killed": int(os.readlink("killed"))}


if __name__ == "__main__":
    cluster = Cluster()
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
        cluster.connect()
        Path("seen.pickle").write_bytes(pickle.dumps(use_serve() | use_data()))
    finally:
        ray.shutdown()
        cluster.shutdown()
