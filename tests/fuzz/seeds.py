"""Writes a few valid inputs for each fuzz target: python seeds.py FOLDER"""

import base64
import io
import json
import struct
import sys
from pathlib import Path

import numpy as np

TESTS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTS))

import small_models  # noqa: E402


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def sections(engine):
    table = engine[-24 - struct.unpack("<Q", engine[-24:-16])[0] : -24]
    return [engine[at : at + size] for _, at, size, _ in struct.iter_unpack("<32sQQQ", table)]


def seeds():
    x = small_models.X
    array = {"array": base64.b64encode(saved(np.save, x)).decode(), "polygraphy_class": "ndarray"}
    iteration = {"outputs": {"y": {"values": array, "polygraphy_class": "LazyArray"}}}
    results = {"lst": [["runner", [iteration]]], "polygraphy_class": "RunResults"}
    engine = (TESTS / "runtime" / "files" / "format_1.plumb").read_bytes()
    nested = small_models.parse(
        """f (bool c, float[N] x) => (float[N] y) {
            y = If <then_branch = t () => (float[N] a) { a = local.twice(x) },
                    else_branch = e () => (float[N] b) {
                        b = Constant <value = float[2] {1, 2}> ()
                    }> (c)
        }
        <domain: "local", opset_import: ["": 17]>
        twice <k> (p) => (q) { q = LeakyRelu <alpha: float = @k> (p) }"""
    )
    return {
        "onnx": [
            m.SerializeToString() for m in (small_models.dense(), small_models.lookup(), nested)
        ],
        "engine_file": [engine, b"####".join(sections(engine)[:3])],
        "cache": [sections(engine)[3]],
        "numpy": [
            saved(np.save, np.asfortranarray(x.astype(">f8"))),
            saved(np.savez, x=x, mask=x > 0),
            saved(np.savez_compressed, ids=np.arange(50)),
        ],
        "polygraphy": [json.dumps(value).encode() for value in ([{"x": array}], results)],
        "shapes": [b"a:1x3x224x224,b:0:1x128", b"'a b':[1, 3] c:[] d:scalar"],
    }


if __name__ == "__main__":
    for target, inputs in seeds().items():
        folder = Path(sys.argv[1]) / f"{target}_fuzz"
        folder.mkdir(parents=True, exist_ok=True)
        for index, data in enumerate(inputs):
            (folder / f"seed-{index}").write_bytes(data)
