"""What a file says of itself survives in the model, in engine files and in `inspect`."""

import json

import onnx
import pytest

import plumb
from small_models import dense, saved

METADATA = {"names": "{0: 'person', 1: 'Fahrräder'}", "character": "一\n二\n" * 500, "empty": ""}
PROPERTIES = plumb.ModelProperties("maker", "1.2", "org.example", "Finds.", "dense", "Layer.", 7)


@pytest.fixture
def described():
    model = dense()
    onnx.helper.set_model_props(model, METADATA)
    model.producer_name, model.producer_version, model.domain = "maker", "1.2", "org.example"
    model.doc_string, model.graph.doc_string, model.model_version = "Finds.", "Layer.", 7
    return model


def test_metadata_survives_saving_as_onnx_and_as_an_engine(described):
    model = plumb.Model.parse(described.SerializeToString())
    from_engine = plumb.load(plumb.build(model, device="cpu").serialize()).model
    for copy in (model, plumb.Model.parse(model.serialize()), from_engine):
        assert copy.metadata == METADATA
        assert copy.properties == PROPERTIES
    written = onnx.load_from_string(model.serialize())
    assert {entry.key: entry.value for entry in written.metadata_props} == METADATA


def test_inspect_shows_the_start_of_each_value_and_json_has_all(described, cli, tmp_path):
    path = saved(described, tmp_path / "m.onnx")
    text = cli("inspect", path, "--device", "cpu").stdout
    assert METADATA["names"] in text
    assert "maker 1.2" in text
    assert "一 二 ... (4000 bytes)" in text
    fields = json.loads(cli("inspect", path, "--device", "cpu", "--json").stdout)
    assert fields["metadata"] == METADATA
    assert plumb.ModelProperties(**fields["properties"]) == PROPERTIES


def test_a_value_that_is_not_utf8_keeps_its_bytes(described):
    data = described.SerializeToString().replace(b"person", b"\x1b[2J\xff\xfe")
    engine = plumb.build(data, device="cpu")
    assert b"\x1b[2J\xff\xfe" in engine.model.metadata["names"].encode(errors="surrogateescape")
    assert r"\x1b[2J\xff\xfe" in repr(engine.inspect())
