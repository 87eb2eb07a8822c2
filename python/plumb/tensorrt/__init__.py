"""The ordinary scripts of TensorRT 7 to 11, with only the import changed.

    import plumb.tensorrt as trt

What is not covered raises an error that names the Plumb way. See docs/tensorrt.md.
"""

import sys
from typing import Any

from plumb.tensorrt._builder import Builder
from plumb.tensorrt._calibration import (
    IInt8Calibrator,
    IInt8EntropyCalibrator,
    IInt8EntropyCalibrator2,
    IInt8LegacyCalibrator,
    IInt8MinMaxCalibrator,
)
from plumb.tensorrt._conditionals import (
    IConditionLayer,
    IIfConditional,
    IIfConditionalBoundaryLayer,
    IIfConditionalInputLayer,
    IIfConditionalOutputLayer,
)
from plumb.tensorrt._config import IBuilderConfig, IOptimizationProfile, ITimingCache
from plumb.tensorrt._context import IExecutionContext, IOutputAllocator, IProfiler, Profiler
from plumb.tensorrt._coverage import MissingName, NotCovered, uncovered_class
from plumb.tensorrt._engine import ICudaEngine, IRuntimeConfig, ISerializationConfig, Runtime
from plumb.tensorrt._enums import (
    ActivationType,
    BoundingBoxFormat,
    BuilderFlag,
    CalibrationAlgoType,
    CumulativeOperation,
    DeviceType,
    ElementWiseOperation,
    EngineCapability,
    ErrorCode,
    ExecutionContextAllocationStrategy,
    FillOperation,
    GatherMode,
    HardwareCompatibilityLevel,
    InterpolationMode,
    LayerInformationFormat,
    LayerType,
    LoopOutput,
    MatrixOperation,
    MemoryPoolType,
    NetworkDefinitionCreationFlag,
    OnnxParserFlag,
    PaddingMode,
    PluginFieldType,
    PoolingType,
    PreviewFeature,
    ProfilingVerbosity,
    QuantizationFlag,
    ReduceOperation,
    ResizeCoordinateTransformation,
    ResizeMode,
    ResizeRoundMode,
    ResizeSelector,
    RuntimePlatform,
    SampleMode,
    ScaleMode,
    ScatterMode,
    SeekPosition,
    SerializationFlag,
    SliceMode,
    TacticSource,
    TempfileControlFlag,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    TensorRTPhase,
    TilingOptimizationLevel,
    TopKOperation,
    TripLimit,
    UnaryOperation,
    WeightsRole,
)
from plumb.tensorrt._graph import ILayer, ITensor
from plumb.tensorrt._index_layers import (
    IFillLayer,
    IGatherLayer,
    INMSLayer,
    INonZeroLayer,
    IOneHotLayer,
    IReverseSequenceLayer,
    IScatterLayer,
    ITopKLayer,
)
from plumb.tensorrt._inspector import EngineInspector
from plumb.tensorrt._layers import (
    IActivationLayer,
    ICastLayer,
    IConcatenationLayer,
    IConstantLayer,
    ICumulativeLayer,
    IEinsumLayer,
    IElementWiseLayer,
    IIdentityLayer,
    IMatrixMultiplyLayer,
    IParametricReLULayer,
    IReduceLayer,
    ISelectLayer,
    IShapeLayer,
    IShuffleLayer,
    ISoftMaxLayer,
    ISqueezeLayer,
    IUnaryLayer,
    IUnsqueezeLayer,
)
from plumb.tensorrt._logger import ILogger, IProgressMonitor, Logger
from plumb.tensorrt._loops import (
    IIteratorLayer,
    ILoop,
    ILoopBoundaryLayer,
    ILoopOutputLayer,
    IRecurrenceLayer,
    ITripLimitLayer,
)
from plumb.tensorrt._network import INetworkDefinition
from plumb.tensorrt._parser import OnnxParser, ParserError
from plumb.tensorrt._plugins import (
    IPluginRegistry,
    IPluginV2Layer,
    IPluginV3Layer,
    PluginField,
    PluginFieldCollection,
    get_builder_plugin_registry,
    get_plugin_registry,
    init_libnvinfer_plugins,
)
from plumb.tensorrt._quantize_layers import IDequantizeLayer, IQuantizeLayer
from plumb.tensorrt._refit import OnnxParserRefitter, Refitter
from plumb.tensorrt._sampling_layers import (
    IGridSampleLayer,
    IPaddingLayer,
    IResizeLayer,
    ISliceLayer,
)
from plumb.tensorrt._streams import IStreamReader, IStreamReaderV2, IStreamWriter
from plumb.tensorrt._types import (
    DataType,
    Dims,
    Dims2,
    Dims3,
    Dims4,
    DimsHW,
    IHostMemory,
    Weights,
    nptype,
    volume,
)
from plumb.tensorrt._window_layers import (
    IConvolutionLayer,
    IDeconvolutionLayer,
    IFullyConnectedLayer,
    ILRNLayer,
    INormalizationLayer,
    IPoolingLayer,
    IScaleLayer,
)

__version__ = "10.0.0"
"""Scripts choose their calls by this. The calls of other releases work too."""

Permutation = Dims

float32, float16, bfloat16 = DataType.FLOAT, DataType.HALF, DataType.BF16
int8, uint8, int32, int64 = DataType.INT8, DataType.UINT8, DataType.INT32, DataType.INT64
fp8, fp4, int4, e8m0 = DataType.FP8, DataType.FP4, DataType.INT4, DataType.E8M0
bool = DataType.BOOL

# A script may define subclasses of these, or name them in annotations, and never use them.
_UNCOVERED_CLASSES = [
    "DimsExprs",
    "DynamicPluginTensorDesc",
    "IAlgorithm",
    "IAlgorithmContext",
    "IAlgorithmSelector",
    "IAssertionLayer",
    "IAttention",
    "IDebugListener",
    "IDimensionExpr",
    "IDynamicQuantizeLayer",
    "IErrorRecorder",
    "IExprBuilder",
    "IGpuAllocator",
    "IGpuAsyncAllocator",
    "IKVCacheUpdateLayer",
    "IMoELayer",
    "IPluginCreator",
    "IPluginCreatorV3One",
    "IPluginResource",
    "IPluginV2",
    "IPluginV2DynamicExt",
    "IPluginV2Ext",
    "IPluginV3",
    "IPluginV3OneBuild",
    "IPluginV3OneBuildV2",
    "IPluginV3OneCore",
    "IPluginV3OneRuntime",
    "IRaggedSoftMaxLayer",
    "IRotaryEmbeddingLayer",
    "PluginTensorDesc",
]


# TensorRT's package takes its names from a module of the same name, which scripts use too.
tensorrt = sys.modules[f"{__name__}.tensorrt"] = sys.modules[__name__]


def install() -> None:
    """Make every later `import tensorrt` in this process give this module."""
    sys.modules["tensorrt"] = sys.modules["tensorrt.tensorrt"] = tensorrt


def __getattr__(name: str) -> Any:
    if name in _UNCOVERED_CLASSES:
        return uncovered_class(name)
    raise MissingName(name)
