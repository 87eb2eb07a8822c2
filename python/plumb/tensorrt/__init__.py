"""The ordinary scripts of TensorRT 7 to 10, with only the import changed.

    import plumb.tensorrt as trt

What is not covered raises an error that names the Plumb way. See docs/tensorrt.md.
"""

from typing import Any

from plumb.tensorrt._builder import Builder, IBuilderConfig, IOptimizationProfile, ITimingCache
from plumb.tensorrt._coverage import MissingName, NotCovered
from plumb.tensorrt._graph import ILayer, ITensor
from plumb.tensorrt._layers import (
    IActivationLayer,
    ICastLayer,
    IConcatenationLayer,
    IConstantLayer,
    IElementWiseLayer,
    IGatherLayer,
    IIdentityLayer,
    IMatrixMultiplyLayer,
    IReduceLayer,
    ISelectLayer,
    IShapeLayer,
    IShuffleLayer,
    ISliceLayer,
    ISoftMaxLayer,
    ITopKLayer,
    IUnaryLayer,
)
from plumb.tensorrt._logger import ILogger, Logger
from plumb.tensorrt._network import INetworkDefinition, OnnxParser, ParserError
from plumb.tensorrt._runtime import ICudaEngine, IExecutionContext, Runtime
from plumb.tensorrt._types import (
    ActivationType,
    BuilderFlag,
    DataType,
    Dims,
    ElementWiseOperation,
    ErrorCode,
    GatherMode,
    IHostMemory,
    LayerType,
    MatrixOperation,
    MemoryPoolType,
    NetworkDefinitionCreationFlag,
    PaddingMode,
    PoolingType,
    ProfilingVerbosity,
    ReduceOperation,
    ScaleMode,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    TopKOperation,
    UnaryOperation,
    Weights,
    nptype,
    volume,
)
from plumb.tensorrt._window_layers import (
    IConvolutionLayer,
    IDeconvolutionLayer,
    IFullyConnectedLayer,
    INormalizationLayer,
    IPoolingLayer,
    IScaleLayer,
)

__version__ = "10.0.0"
"""Scripts choose their calls by this. The calls of earlier releases work too."""

Dims2 = Dims3 = Dims4 = DimsHW = Permutation = Dims

float32, float16, bfloat16 = DataType.FLOAT, DataType.HALF, DataType.BF16
int8, uint8, int32, int64 = DataType.INT8, DataType.UINT8, DataType.INT32, DataType.INT64
bool = DataType.BOOL


def init_libnvinfer_plugins(logger: Any, namespace: str) -> Any:
    """Do nothing: many scripts call this and use no plugin. A model that does is refused."""
    return True


def __getattr__(name: str) -> Any:
    raise MissingName(name)
