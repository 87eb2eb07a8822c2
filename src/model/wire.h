#pragma once

#include <cstdint>
#include <string_view>

/// The field numbers of onnx.proto, a namespace for each message.
namespace plumb::model::wire {

// clang-format off
namespace model {
enum : uint32_t { IrVersion = 1, Producer = 2, ProducerVersion = 3, Domain = 4, Version = 5,
                  Description = 6, Graph = 7, Opset = 8, Metadata = 14, Function = 25 };
}
namespace opset {
enum : uint32_t { Domain = 1, Version = 2 };
}
namespace function {
enum : uint32_t { Name = 1, Input = 4, Output = 5, Node = 7, Opset = 9, Domain = 10, Default = 11,
                  Overload = 13 };
}
namespace graph {
enum : uint32_t { Node = 1, Name = 2, Initializer = 5, Description = 10, Input = 11, Output = 12,
                  Sparse = 15 };
}
namespace node {
enum : uint32_t { Input = 1, Output = 2, Name = 3, OpType = 4, Attribute = 5, Domain = 7,
                  Overload = 8, Metadata = 9 };
}
namespace attribute {
enum : uint32_t { Name = 1, Float = 2, Int = 3, String = 4, Tensor = 5, Graph = 6, Floats = 7,
                  Ints = 8, Strings = 9, Type = 20, Reference = 21, Sparse = 22 };
}
/// The values of attribute::Type.
namespace kind {
enum : int64_t { Float = 1, Int = 2, String = 3, Tensor = 4, Graph = 5, Floats = 6, Ints = 7,
                 Strings = 8, Sparse = 11 };
}
namespace tensor {
enum : uint32_t { Dims = 1, Type = 2, Floats = 4, Int32s = 5, Int64s = 7, Name = 8, Raw = 9,
                  Doubles = 10, UInt64s = 11, External = 13, Location = 14 };
}
namespace sparse {
enum : uint32_t { Values = 1, Indices = 2, Dims = 3 };
}
namespace value {
enum : uint32_t { Name = 1, Type = 2 };
}
namespace type {
enum : uint32_t { Tensor = 1, Sequence = 4, Map = 5, Sparse = 8, Optional = 9 };
}
namespace tensor_type {
enum : uint32_t { Element = 1, Shape = 2 };
}
namespace dim {
enum : uint32_t { Value = 1, Name = 2 };
}
namespace entry {
enum : uint32_t { Key = 1, Value = 2 };
}
// clang-format on

/// The only field of TensorShapeProto and of TypeProto.Sequence.
inline constexpr uint32_t kOnlyField = 1;
/// Before this IR version every initializer had to be listed as an input, which then meant nothing.
inline constexpr int64_t kOptionalInputsVersion = 4;
inline constexpr int64_t kLastTypeCode = 28;

/// Keys of a node's metadata, for what ONNX has no field for.
inline constexpr std::string_view kLabelKey = "plumb.label";
inline constexpr std::string_view kOpsetKey = "plumb.opset";

}  // namespace plumb::model::wire
