"""Seeded ONNX graphs that hunt for miscompilations. See docs/internals/generator.md."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
