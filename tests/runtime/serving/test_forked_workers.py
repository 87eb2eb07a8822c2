import multiprocessing
import os
import socket
import subprocess
import sys
import threading
import urllib.request

import numpy as np
import pytest

import plumb
from serving_models import WEIGHTS, WIDTH, normal, product, resize_feed, resized_convolutions

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

X = normal(64, WIDTH)
PATIENCE = 60


def in_a_fork(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(PATIENCE)
    status = child.exitcode
    child.kill()
    assert status == 0, "the child hangs" if status is None else "the child failed"


@pytest.mark.parametrize("threads", [2, 5])
def test_children_and_grandchildren_run_an_engine_that_their_parent_has_run(threads):
    engine = plumb.build(product(), device="cpu", threads=threads)
    right = engine.run({"x": X})["y"]

    def run():
        np.testing.assert_array_equal(engine.run({"x": X})["y"], right)

    def child():
        run()
        assert len(os.listdir("/proc/self/task")) >= threads
        in_a_fork(run)
        run()

    in_a_fork(child)
    run()


def test_a_child_builds_and_checks():
    def work():
        assert plumb.check(plumb.build(product(), device="cpu", threads=2), {"x": X}).passed

    work()
    in_a_fork(work)


def test_a_child_compiles_the_variant_that_another_thread_was_compiling_at_the_fork():
    compiling, forked = threading.Event(), threading.Event()
    parent = os.getpid()

    class Stalling(plumb.Monitor):
        def log(self, level, message):
            if os.getpid() == parent and threading.current_thread() is other:
                compiling.set()
                forked.wait()

    model, feed = resized_convolutions(1, channels=8), resize_feed(50, channels=8)
    right = plumb.run(model, feed, device="cpu")["y"]
    other = threading.Thread(target=lambda: engine.run(feed))
    engine = plumb.build(model, device="cpu", monitor=Stalling())
    other.start()
    try:
        assert compiling.wait(PATIENCE)
        with pytest.raises(plumb.Cancelled), plumb.deadline(0.05):
            engine.run(feed)
        in_a_fork(lambda: np.testing.assert_array_equal(engine.run(feed)["y"], right))
    finally:
        forked.set()
        other.join()


def test_children_run_while_the_parents_threads_do():
    engine = plumb.build(product(), device="cpu", threads=2)
    right, done = engine.run({"x": X})["y"], threading.Event()

    def serve():
        while not done.is_set():
            engine.run({"x": X[:1]})

    threads = [threading.Thread(target=serve) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(10):
            in_a_fork(lambda: np.testing.assert_array_equal(engine.run({"x": X})["y"], right))
    finally:
        done.set()
        for thread in threads:
            thread.join()


IMPORTS_AFTER_THE_FORK = """
import os, signal, sys, torch
torch.set_num_threads(2)
x = torch.ones(2048, 512).exp().numpy()
if os.fork() == 0:
    signal.alarm(60)
    import plumb
    print(plumb.load(sys.argv[1], threads=2).run({"x": x[:64]})["y"].shape, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.slow
def test_a_child_may_import_plumb_after_its_parent_has_used_pytorchs_threads(tmp_path):
    plumb.build(product(), device="cpu").save(tmp_path / "engine")
    command = [sys.executable, "-c", IMPORTS_AFTER_THE_FORK, tmp_path / "engine"]
    assert subprocess.check_output(command, text=True) == f"(64, {WIDTH})\n"


@pytest.mark.gpu
def test_a_gpu_engine_in_a_child_says_what_to_do():
    engine = plumb.build(product(), device="cuda")
    right = engine.run({"x": X})["y"]

    def work():
        with pytest.raises(plumb.DeviceError, match=r"forked.*spawn"):
            engine.run({"x": X})
        with pytest.raises(plumb.DeviceError, match=r"forked.*spawn"):
            plumb.build(product(), device="cuda")

    in_a_fork(work)
    np.testing.assert_array_equal(engine.run({"x": X})["y"], right)


APPLICATION = f"""
import numpy as np
import plumb

engine = plumb.load("engine", threads=2)
engine.run(engine.sample_inputs({{"x": (64, {WIDTH})}}))

def application(request, start_response):
    x = np.frombuffer(request["wsgi.input"].read(), np.float32).reshape(-1, {WIDTH})
    start_response("200 OK", [])
    return [engine.run({{"x": x}})["y"].tobytes()]
"""


def test_gunicorns_workers_serve_a_preloaded_engine(tmp_path):
    plumb.build(product(), device="cpu").save(tmp_path / "engine")
    (tmp_path / "app.py").write_text(APPLICATION)
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        flags = ["--preload", "--workers=2", "--no-control-socket"]
        flags += [f"--bind=fd://{listener.fileno()}", "app:application"]
        command = [sys.executable, "-m", "gunicorn", *flags]
        server = subprocess.Popen(command, cwd=tmp_path, pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    try:
        for scale in range(1, 7):
            with client.open(url, (scale * X).tobytes(), timeout=PATIENCE) as reply:
                y = np.frombuffer(reply.read(), np.float32).reshape(X.shape)
            np.testing.assert_allclose(y / scale, X.astype(np.float64) @ WEIGHTS, atol=1e-3)
    finally:
        server.terminate()
        server.wait()
