"""A real Triton server on loopback, with Plumb's backend, and a small client for its HTTP API."""

import http.client
import importlib.util
import json
import os
import re
import socket
import subprocess
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

TYPES = {
    name: np.dtype(name.lower().replace("fp", "float"))
    for name in "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64".split()  # noqa: SIM905
}
TYPE_NAMES = {dtype: name for name, dtype in TYPES.items()}


class Refused(Exception):
    """The server answered with an error."""


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


def parameters(**values):
    """The lines of a config.pbtxt that set these options."""
    line = 'parameters {{ key: "{}" value {{ string_value: "{}" }} }}\n'
    return "".join(line.format(name, value) for name, value in values.items())


def instances(device, count=1):
    kind = "KIND_GPU gpus: [0]" if device == "cuda" else "KIND_CPU"
    return f"instance_group {{ kind: {kind} count: {count} }}\n"


def link_backend(library, folder):
    """Make a folder of backends in which the library stays where it was built."""
    (folder / "plumb").mkdir(parents=True)
    (folder / "plumb" / library.name).symlink_to(library)
    return folder


class Triton:
    """Use it in a `with` block. Threads may share it."""

    def __init__(self, folder, backends, *flags, exit_statuses=(0,)):
        self._exit_statuses = exit_statuses
        self.models = folder / "models"
        self.models.mkdir(parents=True)
        self.log = folder / "triton.log"
        self.http_port, self.grpc_port, self.metrics_port = free_ports(3)
        self._connections = {}
        package = Path(importlib.util.find_spec("pytriton").submodule_search_locations[0])
        self._command = [
            package / "tritonserver/bin/tritonserver",
            f"--model-repository={self.models}",
            f"--backend-directory={backends}",
            "--model-control-mode=explicit",
            *(f"--{kind}-address=127.0.0.1" for kind in ("http", "grpc", "metrics")),
            f"--http-port={self.http_port}",
            f"--grpc-port={self.grpc_port}",
            f"--metrics-port={self.metrics_port}",
            "--allow-gpu-metrics=false",
            *flags,
        ]

    def __enter__(self):
        # The server's AWS client would otherwise look for a cloud's metadata service.
        environment = os.environ | {"AWS_EC2_METADATA_DISABLED": "true"}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, env=environment)
        give_up = time.monotonic() + 60
        while "Started Metrics Service" not in self.log.read_text():
            if self.process.poll() is not None or time.monotonic() > give_up:
                self.process.kill()
                raise RuntimeError(f"Triton did not start:\n{self.log.read_text()}")
            time.sleep(0.05)
        return self

    def __exit__(self, *exception):
        for connection in self._connections.values():
            connection.close()  # Or the server would wait for it.
        self.process.terminate()
        try:
            status = self.process.wait(60)
        finally:
            self.process.kill()
        assert status in self._exit_statuses, (
            f"Triton ended with {status}:\n{self.log.read_text()[-3000:]}"
        )

    def put(self, name, contents, config="", *, file="model.onnx", version=1):
        """Write a model's file, by a rename, and its configuration."""
        folder = self.models / name / str(version)
        folder.mkdir(parents=True, exist_ok=True)
        data = contents if isinstance(contents, bytes) else contents.SerializeToString()
        (folder / "partial").write_bytes(data)
        (folder / "partial").replace(folder / file)
        (folder.parent / "config.pbtxt").write_text(f'backend: "plumb"\n{config}')

    def serve(self, name, *arguments, **keywords):
        self.put(name, *arguments, **keywords)
        self.load(name)

    def load(self, name):
        self.call(f"/v2/repository/models/{name}/load", {})

    def unload(self, name):
        self.call(f"/v2/repository/models/{name}/unload", {})

    def config(self, name):
        return self.call(f"/v2/models/{name}/config")[0]

    def statistics(self, name):
        return self.call(f"/v2/models/{name}/stats")[0]["model_stats"][0]

    def metrics(self, name):
        """The figures that the model gives to Prometheus."""
        connection = http.client.HTTPConnection("127.0.0.1", self.metrics_port, timeout=60)
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
        connection.close()
        found = re.findall(rf'^(\w+){{.*model="{name}".*}} (\S+)$', text, re.MULTILINE)
        return {metric: float(value) for metric, value in found}

    def infer(self, name, inputs, outputs=()):
        request = {
            "inputs": [
                {
                    "name": key,
                    "shape": array.shape,
                    "datatype": TYPE_NAMES[array.dtype],
                    "parameters": {"binary_data_size": array.nbytes},
                }
                for key, array in inputs.items()
            ],
            "parameters": {"binary_data_output": True},
        }
        if outputs:
            request["outputs"] = [{"name": k, "parameters": {"binary_data": True}} for k in outputs]
        tensors = b"".join(array.tobytes() for array in inputs.values())
        response, data = self.call(f"/v2/models/{name}/infer", request, tensors)
        results = {}
        for output in response["outputs"]:
            size = output["parameters"]["binary_data_size"]
            flat = np.frombuffer(data[:size], TYPES[output["datatype"]])
            results[output["name"]], data = flat.reshape(output["shape"]), data[size:]
        return results

    def call(self, path, request=None, tensors=b""):
        """Return the response's JSON, and the bytes that follow it."""
        connection = self._connections.setdefault(
            threading.get_ident(),
            http.client.HTTPConnection("127.0.0.1", self.http_port, timeout=120),
        )
        length = "Inference-Header-Content-Length"
        if request is None:
            connection.request("GET", path)
        else:
            text = json.dumps(request).encode()
            connection.request("POST", path, text + tensors, {length: str(len(text))})
        response = connection.getresponse()
        body = response.read()
        end = int(response.getheader(length, len(body)))
        answer = json.loads(body[:end] or "{}")
        if response.status != 200:
            raise Refused(answer["error"])
        return answer, memoryview(body)[end:]
