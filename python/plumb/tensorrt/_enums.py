"""TensorRT's enumerations.

TensorRT renumbers them from release to release, so its scripts go by names. Programs for Plumb may
rely on the numbers here, so a new member goes at the end.
"""

from enum import EnumType, IntEnum
from typing import Any

from plumb.tensorrt._coverage import MissingName


class _EnumType(EnumType):
    def __getattr__(cls, name: str) -> Any:
        try:
            return cls.__dict__["_member_map_"][name]
        except KeyError:
            raise MissingName(f"{cls.__name__}.{name}") from None


class Enumeration(IntEnum, metaclass=_EnumType):
    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


def _enum(name: str, members: str, **aliases: str) -> Any:
    """Number `members` from 0. Each alias is a second name for a member."""
    values = {member: value for value, member in enumerate(members.split())}
    values |= {alias: values[member] for alias, member in aliases.items()}
    return Enumeration(name, values, module=__name__)  # type: ignore[call-arg, arg-type]


BuilderFlag = _enum(
    "BuilderFlag",
    "FP16 BF16 TF32 STRICT_TYPES OBEY_PRECISION_CONSTRAINTS PREFER_PRECISION_CONSTRAINTS "
    "GPU_FALLBACK DISABLE_TIMING_CACHE DIRECT_IO REJECT_EMPTY_ALGORITHMS VERSION_COMPATIBLE "
    "SPARSE_WEIGHTS INT8 DEBUG REFIT SAFETY_SCOPE EXCLUDE_LEAN_RUNTIME FP8 "
    "ERROR_ON_TIMING_CACHE_MISS DISABLE_COMPILATION_CACHE STRIP_PLAN REFIT_IDENTICAL "
    "WEIGHT_STREAMING INT4 REFIT_INDIVIDUAL STRICT_NANS MONITOR_MEMORY FP4 EDITABLE_TIMING_CACHE "
    "DISTRIBUTIVE_INDEPENDENCE",
    WEIGHTLESS="STRIP_PLAN",
)
NetworkDefinitionCreationFlag = _enum(
    "NetworkDefinitionCreationFlag",
    "EXPLICIT_BATCH STRONGLY_TYPED PREFER_JIT_PYTHON_PLUGINS PREFER_AOT_PYTHON_PLUGINS",
    EXPLICIT_PRECISION="STRONGLY_TYPED",
)
MemoryPoolType = _enum(
    "MemoryPoolType",
    "WORKSPACE DLA_MANAGED_SRAM DLA_LOCAL_DRAM DLA_GLOBAL_DRAM TACTIC_DRAM TACTIC_SHARED_MEMORY",
)
TacticSource = _enum(
    "TacticSource", "CUBLAS CUBLAS_LT CUDNN EDGE_MASK_CONVOLUTIONS JIT_CONVOLUTIONS"
)
PreviewFeature = _enum(
    "PreviewFeature",
    "PROFILE_SHARING_0806 ALIASED_PLUGIN_IO_10_03 RUNTIME_ACTIVATION_RESIZE_10_10 "
    "MULTIDEVICE_RUNTIME_10_16 FASTER_DYNAMIC_SHAPES_0805 "
    "DISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805",
)
ProfilingVerbosity = _enum(
    "ProfilingVerbosity",
    "LAYER_NAMES_ONLY NONE DETAILED",
    DEFAULT="LAYER_NAMES_ONLY",
    VERBOSE="DETAILED",
)
HardwareCompatibilityLevel = _enum(
    "HardwareCompatibilityLevel", "NONE AMPERE_PLUS SAME_COMPUTE_CAPABILITY"
)
TilingOptimizationLevel = _enum("TilingOptimizationLevel", "NONE FAST MODERATE FULL")
EngineCapability = _enum("EngineCapability", "STANDARD SAFETY DLA_STANDALONE")
RuntimePlatform = _enum("RuntimePlatform", "SAME_AS_BUILD WINDOWS_AMD64")
DeviceType = _enum("DeviceType", "GPU DLA")
QuantizationFlag = _enum("QuantizationFlag", "CALIBRATE_BEFORE_FUSION")
CalibrationAlgoType = _enum(
    "CalibrationAlgoType",
    "LEGACY_CALIBRATION ENTROPY_CALIBRATION ENTROPY_CALIBRATION_2 MINMAX_CALIBRATION",
)
OnnxParserFlag = _enum(
    "OnnxParserFlag",
    "NATIVE_INSTANCENORM ENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA REPORT_CAPABILITY_DLA "
    "ENABLE_PLUGIN_OVERRIDE ADJUST_FOR_DLA",
)
ErrorCode = _enum(
    "ErrorCode",
    "SUCCESS MODEL_DESERIALIZE_FAILED INVALID_GRAPH UNSUPPORTED_NODE INTERNAL_ERROR "
    "MEM_ALLOC_FAILED INVALID_VALUE INVALID_NODE UNSUPPORTED_GRAPH UNSUPPORTED_NODE_ATTR "
    "UNSUPPORTED_NODE_INPUT UNSUPPORTED_NODE_DATATYPE UNSUPPORTED_NODE_DYNAMIC "
    "UNSUPPORTED_NODE_SHAPE REFIT_FAILED",
)
Severity = _enum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE")

TensorIOMode = _enum("TensorIOMode", "NONE INPUT OUTPUT")
TensorLocation = _enum("TensorLocation", "DEVICE HOST")
TensorFormat = _enum(
    "TensorFormat",
    "LINEAR CHW2 HWC8 CHW4 CHW16 CHW32 DHWC8 CDHW32 HWC DLA_LINEAR DLA_HWC4 HWC16 DHWC",
)
ExecutionContextAllocationStrategy = _enum(
    "ExecutionContextAllocationStrategy", "STATIC ON_PROFILE_CHANGE USER_MANAGED"
)
SerializationFlag = _enum("SerializationFlag", "EXCLUDE_WEIGHTS EXCLUDE_LEAN_RUNTIME INCLUDE_REFIT")
TempfileControlFlag = _enum("TempfileControlFlag", "ALLOW_IN_MEMORY_FILES ALLOW_TEMPORARY_FILES")
SeekPosition = _enum("SeekPosition", "SET CUR END")
LayerInformationFormat = _enum("LayerInformationFormat", "ONELINE JSON")
WeightsRole = _enum("WeightsRole", "KERNEL BIAS SHIFT SCALE CONSTANT ANY")
TensorRTPhase = _enum("TensorRTPhase", "BUILD RUNTIME")
PluginFieldType = _enum(
    "PluginFieldType",
    "FLOAT16 FLOAT32 FLOAT64 INT8 INT16 INT32 CHAR DIMS UNKNOWN BF16 INT64 FP8 INT4 FP4",
)

ActivationType = _enum(
    "ActivationType",
    "RELU SIGMOID TANH LEAKY_RELU ELU SELU SOFTSIGN SOFTPLUS CLIP HARD_SIGMOID SCALED_TANH "
    "THRESHOLDED_RELU GELU_ERF GELU_TANH",
)
ElementWiseOperation = _enum(
    "ElementWiseOperation", "SUM PROD MAX MIN SUB DIV POW FLOOR_DIV AND OR XOR EQUAL GREATER LESS"
)
UnaryOperation = _enum(
    "UnaryOperation",
    "EXP LOG SQRT RECIP ABS NEG SIN COS TAN SINH COSH ASIN ACOS ATAN ASINH ACOSH ATANH CEIL FLOOR "
    "ERF NOT SIGN ROUND ISINF ISNAN",
)
ScaleMode = _enum("ScaleMode", "UNIFORM CHANNEL ELEMENTWISE")
PoolingType = _enum("PoolingType", "MAX AVERAGE")
PaddingMode = _enum("PaddingMode", "EXPLICIT_ROUND_DOWN EXPLICIT_ROUND_UP SAME_UPPER SAME_LOWER")
MatrixOperation = _enum("MatrixOperation", "NONE TRANSPOSE VECTOR")
ReduceOperation = _enum("ReduceOperation", "SUM PROD MAX MIN AVG")
CumulativeOperation = _enum("CumulativeOperation", "SUM")
TopKOperation = _enum("TopKOperation", "MAX MIN")
GatherMode = _enum("GatherMode", "DEFAULT ELEMENT ND")
ScatterMode = _enum("ScatterMode", "ELEMENT ND")
FillOperation = _enum("FillOperation", "LINSPACE RANDOM_UNIFORM RANDOM_NORMAL")
SampleMode = SliceMode = _enum(
    "SampleMode", "STRICT_BOUNDS WRAP CLAMP FILL REFLECT", DEFAULT="STRICT_BOUNDS"
)
InterpolationMode = ResizeMode = _enum("InterpolationMode", "NEAREST LINEAR CUBIC")
ResizeCoordinateTransformation = _enum(
    "ResizeCoordinateTransformation", "ALIGN_CORNERS ASYMMETRIC HALF_PIXEL"
)
ResizeRoundMode = _enum("ResizeRoundMode", "HALF_UP HALF_DOWN FLOOR CEIL")
ResizeSelector = _enum("ResizeSelector", "FORMULA UPPER")
BoundingBoxFormat = _enum("BoundingBoxFormat", "CORNER_PAIRS CENTER_SIZES")
TripLimit = _enum("TripLimit", "COUNT WHILE")
LoopOutput = _enum("LoopOutput", "LAST_VALUE CONCATENATE REVERSE")
LayerType = _enum(
    "LayerType",
    "CONVOLUTION DECONVOLUTION FULLY_CONNECTED ACTIVATION POOLING SCALE SOFTMAX CONCATENATION "
    "ELEMENTWISE UNARY SHUFFLE REDUCE TOPK GATHER MATRIX_MULTIPLY CONSTANT IDENTITY CAST SLICE "
    "SHAPE SELECT NORMALIZATION ONNX_NODE LRN PLUGIN PADDING RAGGED_SOFTMAX PLUGIN_V2 "
    "PARAMETRIC_RELU RESIZE TRIP_LIMIT RECURRENCE ITERATOR LOOP_OUTPUT FILL QUANTIZE DEQUANTIZE "
    "CONDITION CONDITIONAL_INPUT CONDITIONAL_OUTPUT SCATTER EINSUM ASSERTION ONE_HOT NON_ZERO "
    "GRID_SAMPLE NMS REVERSE_SEQUENCE PLUGIN_V3 SQUEEZE UNSQUEEZE CUMULATIVE DYNAMIC_QUANTIZE "
    "ATTENTION_INPUT ATTENTION_OUTPUT ROTARY_EMBEDDING KV_CACHE_UPDATE MOE DIST_COLLECTIVE RNN_V2",
)
