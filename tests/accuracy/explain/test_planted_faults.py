"""The product has no hook for faults: an engine of a changed model is judged by the true model."""

import onnx
import pytest
from accuracy_graphs import all_tensors, image_network, noise, transformer
from planted_faults import FAULTS

NETWORKS = {image_network: {"x": noise(3, 3, 12, 12)}, transformer: {"x": noise(3, 7, 32)}}


def by_name(faults):
    return pytest.mark.parametrize("fault", faults, ids=lambda fault: fault.name)


@by_name(FAULTS)
def test_a_fault_in_a_fused_engine_is_named_and_cut_out(command, device, fault):
    healthy, faulty = fault.models()
    assert len(healthy.graph.node) >= 50
    flags = ["--reference-model", healthy, "--device", device, "--precision", fault.precision]
    # A fault at one size has to be found by the sweep; the others, at once.
    sweeps = "only" in fault.name or "one_size" in fault.name
    flags += fault.profile() if sweeps else ["--inputs", fault.feed()]
    assert command("explain", faulty, *flags, "--no-cure", status=1)["first_fault"] == fault.node

    small = command.folder / "small.onnx"
    rebuild = command("reduce", faulty, *flags, "-o", small)["flags"]
    reference = small.with_suffix(".reference.onnx")
    kept = [node.name for node in onnx.load(reference).graph.node]
    assert fault.node in kept
    assert len(kept) <= 3
    onnx.checker.check_model(small, full_check=True)
    again = ["--reference-model", reference, "--inputs", small.with_suffix(".inputs.npz")]
    command("check", small, *again, *rebuild, "--device", device, status=1)


@by_name([fault for fault in FAULTS if fault.precision == "fp32"])
def test_a_fault_in_another_runtimes_tensors_is_named_and_cut_out(command, fault):
    healthy, faulty = fault.models()
    flags = ["--inputs", fault.feed(), "--against", all_tensors(faulty, fault.feed())]
    assert command("explain", healthy, *flags, status=1)["first_fault"] == fault.node

    small = command.folder / "small.onnx"
    assert command("reduce", healthy, *flags, "-o", small)["nodes"] == [fault.node]
    again = [
        "--inputs",
        small.with_suffix(".inputs.npz"),
        "--against",
        small.with_suffix(".against.npz"),
    ]
    command("check", small, *again, status=1)


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16", "bf16"])
@pytest.mark.parametrize("fusion", [[], ["--no-fusion"]], ids=["fused", "unfused"])
def test_a_healthy_engine_raises_no_alarm(command, any_plan, network, precision, fusion):
    report = command("explain", network(), "--device", any_plan, "--precision", precision, *fusion)
    assert report["first_fault"] is None
    assert sum(kernel["own_error"] is not None for kernel in report["kernels"]) > 10


@pytest.mark.parametrize("network", NETWORKS)
def test_a_healthy_runtime_raises_no_alarm(command, network):
    feed = NETWORKS[network]
    flags = ["--inputs", feed, "--against", all_tensors(network(), feed)]
    assert command("explain", network(), *flags)["first_fault"] is None
    assert len(command("check", network(), *flags)["outputs"]) == len(network().graph.node)
