"""PyTorch modules as engines.

fast = plumb.torch.convert(module, (x,), precision="fp16")
fast = torch.compile(module, backend="plumb", options={"precision": "fp16"})
"""

import torch

from plumb.torch._backend import backend
from plumb.torch._convert import convert
from plumb.torch._module import EngineModule

__all__ = ["EngineModule", "backend", "convert"]

# An installed package is found through its entry point; this serves one in a build tree.
if "plumb" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, name="plumb")
