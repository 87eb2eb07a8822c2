import json
import os
import re

import numpy as np
import onnx
import pytest

from small_models import BIAS, WEIGHTS, X, dense_answer, parse, saved

pytestmark = pytest.mark.usefixtures("folder")

IDS = np.array([2, 0])
SCALE = np.array([[1, 2], [3, 4]], np.float32)


def outputs(cli, *arguments):
    cli("run", *arguments, "--save-outputs", "out.npz")
    return dict(np.load("out.npz"))


def test_an_engine_runs_without_its_model(cli, device):
    cli("build", "dense.onnx", "-o", "mon modèle.plumb", "--device", device)
    os.remove("dense.onnx")
    got = outputs(cli, "mon modèle.plumb", "--inputs", "in.npz")
    np.testing.assert_array_equal(got["y"], dense_answer(X), strict=True)


def test_the_reference_saves_float64(cli):
    got = outputs(cli, "dense.onnx", "--inputs", "in.npz", "--device", "reference")
    np.testing.assert_array_equal(got["y"], dense_answer(X).astype(np.float64), strict=True)


def test_a_tap_is_saved_beside_the_outputs(cli):
    got = outputs(cli, "--tap", "product", "dense.onnx", "--inputs", "in.npz")
    assert sorted(got) == ["product", "y"]
    np.testing.assert_array_equal(got["product"], X @ WEIGHTS)


def test_a_statistics_tap_is_only_shown(cli):
    done = cli("run", "dense.onnx", "--inputs", "in.npz", "--tap-stats", "biased", "--json")
    (run,) = json.loads(done.stdout)["iterations"]
    biased = X @ WEIGHTS + BIAS
    assert (run["taps"]["biased"]["min"], run["taps"]["biased"]["max"]) == (
        biased.min(),
        biased.max(),
    )
    assert run["outputs"]["y"]["mean"] == dense_answer(X).mean()


@pytest.mark.parametrize("shapes", ["ids:5,scale:5x2", "ids:[5] scale:[5,2]"])
def test_seeded_inputs_are_valid_and_have_the_shapes_asked_for(cli, shapes):
    got = outputs(cli, "lookup.onnx", "--shapes", shapes, "--save-inputs", "seeded.npz")
    seeded = np.load("seeded.npz")
    assert seeded["ids"].shape == (5,)
    np.testing.assert_array_equal(got["scaled"], WEIGHTS[seeded["ids"]] * seeded["scale"])


@pytest.mark.parametrize(
    "sources",
    [
        ["ids.npy", "scale.npy"],
        ["scale:scale.npy", "ids.npy"],
        ["scale:scale.bin,'ids':ids.bin"],
        ["test_data_set_0"],
        ["test_data_set_0/input_0.pb", "test_data_set_0/input_1.pb"],
    ],
    ids=" ".join,
)
def test_inputs_come_from_any_mix_of_files(cli, sources):
    os.mkdir("test_data_set_0")
    for index, (name, array) in enumerate({"ids": IDS, "scale": SCALE}.items()):
        np.save(f"{name}.npy", array)
        array.tofile(f"{name}.bin")
        onnx.save_tensor(onnx.numpy_helper.from_array(array), f"test_data_set_0/input_{index}.pb")
    got = outputs(cli, "lookup.onnx", *(f"--inputs={source}" for source in sources))
    np.testing.assert_array_equal(got["scaled"], WEIGHTS[IDS] * SCALE)


def test_a_raw_input_may_have_a_colon_in_its_name(cli):
    saved(parse('g (float[2, 3] "in:0") => (float[2, 3] y) { y = Neg("in:0") }'), "tf.onnx")
    X.tofile("x.bin")
    np.testing.assert_array_equal(outputs(cli, "tf.onnx", "--inputs", "in:0:x.bin")["y"], -X)


def test_repeated_files_are_iterations(cli):
    np.savez("more.npz", x=2 * X[:1])
    done = cli("run", "dense.onnx", "--inputs", "in.npz", "--inputs", "more.npz", "--json")
    shapes = [run["outputs"]["y"]["shape"] for run in json.loads(done.stdout)["iterations"]]
    assert shapes == [[2, 2], [1, 2]]


def test_numpys_default_types_are_converted_with_a_note(cli):
    np.savez("wide.npz", ids=IDS.astype(np.int32), scale=SCALE.astype(np.float64))
    done = cli("run", "lookup.onnx", "--inputs", "wide.npz", "--save-outputs", "out.npz")
    assert re.search("note: .*'ids'", done.stderr) and re.search("note: .*'scale'", done.stderr)
    np.testing.assert_array_equal(np.load("out.npz")["scaled"], WEIGHTS[IDS] * SCALE, strict=True)


def test_an_engine_remembers_its_options_and_takes_new_ones(cli):
    cli("build", "dense.onnx", "-o", "e.plumb", "--precision", "fp16", "--max-shapes", "x:8x3")
    kept = json.loads(cli("inspect", "e.plumb", "--json").stdout)
    assert (kept["precision"], kept["profile"]["max"]) == ("fp16", {"x": [8, 3]})
    unfused = json.loads(cli("inspect", "e.plumb", "--no-fusion", "--json").stdout)
    assert (unfused["precision"], unfused["fusion"]) == ("fp16", False)
    assert len(unfused["kernels"]) > len(kept["kernels"])


def test_inspect_speaks_in_source_names(cli):
    report = json.loads(cli("inspect", "dense.onnx", "--json").stdout)
    sources = {source for kernel in report["kernels"] for source in kernel["sources"]}
    assert sources == {"to_product", "to_biased", "to_y"}
    assert {kernel["precision"] for kernel in report["kernels"]} == {"fp32"}
    assert report["rewrites"] and all(
        {"id", "rule", "sources"} <= set(r) for r in report["rewrites"]
    )
    assert re.search(r"x +fp32 +Nx3\n", cli("inspect", "dense.onnx").stdout)


def test_verbose_lists_each_rewrite_on_standard_error(cli):
    done = cli("inspect", "dense.onnx", "--json", "--verbose")
    assert all(rewrite["id"] in done.stderr for rewrite in json.loads(done.stdout)["rewrites"])


def test_bench_reports_latency_and_a_profile(cli, device):
    flags = ["--warm-up=0", "--duration=0", "--iterations=20", "--profile", "--device", device]
    report = json.loads(cli("bench", "dense.onnx", *flags, "--json").stdout)
    assert 0 < report["latency_ms"]["median"] <= report["latency_ms"]["p99"]
    assert report["iterations"] >= 20
    assert any("to_product" in kernel["sources"] for kernel in report["kernels"])
    assert "to_product" in cli("bench", "dense.onnx", *flags, "--streams=2", "--transfers").stdout


def test_doctor_finds_the_cpu(cli):
    findings = json.loads(cli("doctor", "--json").stdout)["findings"]
    assert any(item["ok"] and "cpu" in item["subject"].lower() for item in findings)


def test_every_command_has_help_with_an_example(cli):
    listing = cli("--help").stdout.partition("Subcommands:")[2].partition("Examples:")[0]
    commands = re.findall(r"^  (\w+) ", listing, re.MULTILINE)
    assert {"build", "run", "bench", "inspect", "check", "explain", "reduce"} <= set(commands)
    for command in commands:
        assert f"Examples:\n  plumb {command}" in cli(command, "--help").stdout


def test_names_from_a_model_cannot_drive_the_terminal(cli):
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.node[0].name = "\x1b[2Jnode"
    model.graph.node[0].input[0] = model.graph.input[0].name = "\x1b]0;title\x07"
    saved(model, "names.onnx")
    shown = cli("inspect", "names.onnx").stdout
    shown += cli("run", "names.onnx", "--inputs", "in.npz", status=2).stderr
    assert r"\x1b[2jnode" in shown.lower()
    assert "\x1b" not in shown and "\x07" not in shown


def test_each_list_of_input_files_is_an_iteration(cli, folder):
    for k in 0, 1:
        np.save(f"ids{k}.npy", np.array([k]))
        np.save(f"scale{k}.npy", np.ones((1, 2), np.float32))
    lists = [word for k in (0, 1) for word in ("--inputs", f"ids:ids{k}.npy,scale:scale{k}.npy")]
    assert len(json.loads(cli("check", "lookup.onnx", *lists, "--json").stdout)["cases"]) == 2


def test_the_self_test_passes_on_a_real_device(cli, device):
    findings = json.loads(cli("doctor", "--self-test", "--device", device, "--json").stdout)
    tests = [finding for finding in findings["findings"] if " in fp" in finding["subject"]]
    assert len(tests) == 8
    assert all(test["ok"] and test["detail"].startswith(f"on {device}") for test in tests)
