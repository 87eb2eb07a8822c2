"""A cure is short, and can be saved and used again."""

import ast
import json
from pathlib import Path

import pytest
from accuracy_graphs import Net, overflowing, with_trouble

import plumb

FIXTURE = Path(__file__).with_name("cure.json")


def residual_stream(blocks=12):
    """From the third block on, each adds more to the stream than fp16 holds."""
    net = Net(x=[16, 32])
    x = "x"
    for b in range(blocks):
        unit = net.add("LayerNormalization", f"/block.{b}/norm", x, net.gain(32))
        up = net.add("MatMul", f"/block.{b}/up", unit, net.normal(32, 32, scale=20))
        down = net.add(
            "MatMul", f"/block.{b}/down", up, net.normal(32, 32, scale=100 if b > 1 else 1)
        )
        x = net.add("Add", f"/block.{b}/sum", x, down)
    return net.model(net.add("LayerNormalization", "y", x, net.gain(32)))


def test_the_verdict_and_the_cure_come_first(command):
    text = command.text(
        "explain", with_trouble(overflowing), "--precision", "fp16", status=1
    ).stdout
    lines = text.splitlines()
    assert lines[0].startswith("Failed. ")
    assert lines[1] == "First fault: huge"
    assert text.index("  cure ") < text.index("Kernels")


def test_a_cure_of_many_nodes_is_a_few_globs():
    report = plumb.explain(residual_stream(), precision="fp16")
    assert 0 < len(report.cure.keywords.node_precisions) <= 6
    engine = plumb.build(residual_stream(), precision="fp16", **report.cure.keywords)
    assert plumb.explain(engine).verdict == "passed"
    first_products = [k for k in engine.inspect().kernels if "/block.5/up" in k.sources]
    assert [kernel.precision for kernel in first_products] == ["fp16"]


def test_the_python_form_keeps_a_name_as_text():
    model = with_trouble(overflowing)
    for node in model.graph.node:
        node.name += "\"}, x='\\\n=é"
    cure = plumb.explain(model, precision="fp16").cure
    call = ast.parse(f"build({cure.python})", mode="eval").body
    assert {k.arg: ast.literal_eval(k.value) for k in call.keywords} == cure.keywords


@pytest.mark.parametrize("again", [[], ["--precision", "fp16"]])
@pytest.mark.parametrize("limit", [[], ["--tolerance", "1e-5"]], ids=["nodes", "whole_model"])
def test_a_saved_cure_gives_the_engine_that_was_tried(command, limit, again):
    model, cure = command.file(with_trouble(overflowing)), command.folder / "cure.json"
    report = command("explain", model, "--precision", "fp16", *limit, "--save-cure", cure, status=1)
    engine = command.folder / "model.plumb"
    command.text("build", model, *again, "--options", cure, "-o", engine)
    assert command("check", engine, *limit)["cases"][0]["error"] == report["cure"]["error"]


def test_python_saves_and_reads_a_cure(tmp_path):
    model, path = with_trouble(overflowing), tmp_path / "cure.json"
    report = plumb.explain(model, precision="fp16", save_cure=path)
    assert json.loads(path.read_text()) == {"precision": "fp16", **report.cure.keywords}
    assert plumb.build(model, options=path).options == report.options
    narrow = plumb.build(model, precision="fp16")
    assert plumb.explain(narrow, options=path).verdict == "passed"


def test_without_a_cure_the_file_is_left_alone(command):
    cure = command.folder / "cure.json"
    cure.write_text("mine")
    done = command.text("explain", with_trouble(overflowing), "--save-cure", cure)
    assert (cure.read_text(), "no fault to cure" in done.stderr) == ("mine", True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_released_form_of_the_file_is_read_however_it_is_saved(tmp_path, encoding):
    path = tmp_path / "cure.json"
    path.write_text(FIXTURE.read_text(), encoding=encoding, newline="\r\n")
    assert plumb.BuildOptions().updated({"options": path}) == plumb.BuildOptions(
        precision="fp16",
        node_precisions=(("shrink", "fp32"), ("huge*", "bf16")),
        disable=("fuse-epilogue",),
        fusion=False,
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not JSON"),
        ("--precision fp16", "not JSON"),
        ("[]", "one JSON object"),
        ('{"precison": "fp16"}', "did you mean 'precision'"),
        ('{"precision": "fp17"}', "fp17"),
        ('{"node_precisions": {"a": 32}}', "must be a string"),
        ('{"disable": "all"}', "must be a list"),
    ],
)
def test_a_bad_file_is_refused_by_name(command, text, words):
    (path := command.folder / "bad.json").write_text(text)
    message = command.text("inspect", with_trouble(overflowing), "--options", path, status=2).stderr
    assert "bad.json" in message
    assert words in message
