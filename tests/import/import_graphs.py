"""Models in ONNX's text form, and a comparison with the reference, which shares no importer."""

import numpy as np
import onnx.parser

import plumb


def parse(text, opset=21):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.example" : 1]>'
    return onnx.parser.parse_model(f"{header} graph {text}")


def normal(*shape):
    return np.random.default_rng([1, *shape]).normal(size=shape).astype(np.float32)


def assert_matches_reference(model, feeds, device="cpu"):
    """One engine serves all the feeds."""
    engine, reference = (plumb.build(model, device=name) for name in (device, "reference"))
    for feed in feeds:
        got = engine.run(feed)
        for name, exact in reference.run(feed).items():
            where = f"{name} at {[np.shape(x) for x in feed.values()]}"
            assert got[name].shape == exact.shape, where
            np.testing.assert_allclose(got[name], exact, rtol=1e-5, atol=1e-5, err_msg=where)
