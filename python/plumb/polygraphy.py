"""A Polygraphy runner. With this package installed: polygraphy run model.onnx --plumb --onnxrt."""

import time
from collections import OrderedDict
from typing import Any, Unpack

from polygraphy import util
from polygraphy.backend.base import BaseRunner
from polygraphy.common import TensorMetadata
from polygraphy.datatype import DataType
from polygraphy.logger import G_LOGGER
from polygraphy.tools.args import ModelArgs, OnnxLoadArgs
from polygraphy.tools.args.base import BaseRunnerArgs
from polygraphy.tools.script import make_invocable

from plumb._arrays import numpy_name
from plumb.commands import to_engine
from plumb.options import BuildKeywords

_TENSORRT_PRECISIONS = ("tf32", "fp16", "bf16", "fp8", "int8")


class PlumbRunner(BaseRunner):
    """Runs an engine, an engine file, a model, or what a callable returns of those."""

    def __init__(
        self, target: Any, name: str | None = None, **options: Unpack[BuildKeywords]
    ) -> None:
        super().__init__(name=name, prefix="plumb-runner")
        self._target = target
        self._options = options

    def activate_impl(self) -> None:
        target, _ = util.invoke_if_callable(self._target)
        self.engine = to_engine(target, None, self._options)

    def get_input_metadata_impl(self) -> Any:
        metadata = TensorMetadata()
        for info in self.engine.inputs:
            dtype = getattr(DataType, numpy_name(info.dtype).upper())
            metadata.add(info.name, dtype=dtype, shape=info.shape)
        return metadata

    def infer_impl(self, feed_dict: Any) -> Any:
        start = time.perf_counter()
        outputs = self.engine.run(feed_dict)
        self.engine.synchronize()
        self.inference_time = time.perf_counter() - start
        return OrderedDict(outputs)

    def deactivate_impl(self) -> None:
        del self.engine


class PlumbRunnerArgs(BaseRunnerArgs):
    """
    Plumb Inference: running inference with Plumb.

    Depends on:

        - ModelArgs
        - OnnxLoadArgs
    """

    # Polygraphy makes the title of this group of flags from the docstring above.

    def get_name_opt_impl(self) -> tuple[str, str]:
        return "Plumb", "plumb"

    def add_parser_args_impl(self) -> None:
        add = self.group.add_argument
        add("--plumb-device", help="auto, cpu, cuda, cuda:N or reference (float64)")
        add("--plumb-precision", help="declared, fp32, tf32, fp16, bf16, fp16x3 or bf16x3")
        add("--plumb-no-fusion", action="store_true", default=None, help="Switch fusion off")
        add("--plumb-disable", nargs="+", metavar="RULE_OR_ID", help="Rewrites to switch off")

    def parse_impl(self, args: Any) -> None:
        names = ("device", "precision", "no_fusion", "disable")
        self.options = {name: getattr(args, f"plumb_{name}", None) for name in names}
        self.tensorrt_flags = [f"--{x}" for x in _TENSORRT_PRECISIONS if getattr(args, x, None)]

    def add_to_script_impl(self, script: Any) -> None:
        if self.tensorrt_flags and self.options["precision"] is None:
            flags = " ".join(self.tensorrt_flags)
            G_LOGGER.warning(f"Plumb does not follow TensorRT's {flags}; give --plumb-precision")
        loader = self.arg_groups[OnnxLoadArgs]
        target = self.arg_groups[ModelArgs].path
        if loader.must_use_onnx_loader():
            target = loader.add_to_script(script)
        script.add_import(imports=["PlumbRunner"], frm="plumb.polygraphy")
        script.add_runner(make_invocable("PlumbRunner", target, **self.options))


def argument_groups() -> list[Any]:
    """The entry point that `polygraphy run` loads."""
    return [PlumbRunnerArgs()]
