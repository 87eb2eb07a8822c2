"""Seeded ONNX graphs that hunt for miscompilations. See docs/generator.md."""
