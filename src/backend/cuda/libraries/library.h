#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/device/work.h"

/// NVIDIA's libraries as sources of tactics.
namespace plumb::backend::cuda {

/// A view at known sizes.
struct Operand {
  Pointer pointer;
  DType dtype = DType::F32;
  Shape dims;
  Shape strides;

  /// In bytes, of its first element.
  int64_t alignment() const;
};

Operand operand_of(const plan::View& view, const std::vector<plan::Buffer>& buffers,
                   const Bindings& sizes);

/// What a library is asked to compute: the step's product or attention, then for a product
/// output = relu(sum + bias + residual), each part optional.
struct Request {
  const plan::Step& step;
  std::vector<Operand> inputs;  ///< a and b; x and w; or q, k and v.
  std::optional<Operand> bias;
  std::optional<Operand> residual;
  bool relu = false;
  Operand output;
};

class Library {
 public:
  virtual ~Library() = default;

  /// Up to `most` algorithms that keep the numeric contract, likeliest first, each as text that can
  /// be cached. Those that the library compiles on the spot take a second each, and are offered
  /// only if `may_compile` and there is no other.
  virtual std::vector<std::string> propose(const Request& request, int most, bool may_compile) = 0;

  /// Nothing if the algorithm cannot do this request, or is from another version of the library.
  virtual std::optional<Work> prepare(const Request& request, const std::string& algorithm) = 0;
};

// Each loads its library, and throws DeviceError if it cannot.
std::unique_ptr<Library> open_cublas(const Context& context);
/// `cache`, which may be null, keeps the plans that cuDNN has to compile.
std::unique_ptr<Library> open_cudnn(const Context& context, std::shared_ptr<Cache> cache);
/// The version and the path.
std::string describe_cublas();
std::string describe_cudnn();

}  // namespace plumb::backend::cuda
