#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "plumb/context.h"
#include "plumb/model.h"

namespace plumb {

/// An operator of the user's own, for nodes of this domain and name.
///
/// Its code always sees dense row-major tensors in their declared types, whatever the engine's
/// precision. Every function may be called from several threads at once, and may throw.
struct CustomOperator {
  using Attribute = std::variant<int64_t, float, std::string, Tensor, std::vector<int64_t>,
                                 std::vector<float>, std::vector<std::string>>;
  using Attributes = std::map<std::string, Attribute>;
  struct Type {
    DType dtype = DType::F32;
    Shape shape;
  };
  struct Call {
    const Attributes& attributes;
    std::span<const DeviceTensor> inputs;
    std::span<const DeviceTensor> outputs;
    void* stream = nullptr;  ///< The CUDA stream to queue the work on.
  };

  std::string domain;
  std::string name;

  /// The outputs' types and shapes. Their types and ranks may not depend on the inputs' sizes.
  std::function<std::vector<Type>(const Attributes&, const std::vector<Type>& inputs)> shape_rule;
  /// The exact result, which check and explain compare with. Floats come and go as float64.
  std::function<std::vector<Tensor>(const Attributes&, const std::vector<Tensor>& inputs)>
      reference;
  /// A device whose function is empty refuses the model.
  std::function<void(const Call&)> cpu;
  std::function<void(const Call&)> cuda;
};

using CustomOperators = std::vector<CustomOperator>;

/// The model with its nodes bound to these operators. An engine file keeps only their names, so
/// LoadOptions::operators must give them again.
PLUMB_API Model with_operators(const Model& model, const CustomOperators& operators);

/// Loads a shared library, which runs its code, and calls the function below in it. The library
/// stays loaded. No model or engine file ever causes this. Throws FileError for a library that was
/// compiled for another OperatorInterface.
PLUMB_API CustomOperators load_operators(const std::string& library_path);

/// What Plumb and a library of operators must agree on to read each other's objects.
struct OperatorInterface {
  /// Goes up when a type that an operator sees changes its layout or meaning.
  uint32_t version = 1;
  // These differ between C++ standard libraries, and between their modes.
  uint32_t string_size = sizeof(std::string);
  uint32_t operator_size = sizeof(CustomOperator);
  uint32_t tensor_size = sizeof(Tensor);

  bool operator==(const OperatorInterface&) const = default;
};

}  // namespace plumb

/// What a library of operators defines.
extern "C" PLUMB_API void plumb_register_operators(plumb::CustomOperators* operators);

extern "C" {
/// Including this header puts it in the library, for load_operators() to read. It is weak and not
/// inline, since the loader would merge the inline variables of all libraries into one.
// NOLINTNEXTLINE(misc-definitions-in-headers)
[[gnu::weak]] PLUMB_API extern const plumb::OperatorInterface plumb_operator_interface{};
}
