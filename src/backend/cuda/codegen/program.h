#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "backend/cuda/tactic.h"
#include "core/integers.h"
#include "plan/step_facts.h"

namespace plumb::backend::cuda::codegen {

/// The least power of two that is at least `value`, kept within [low, high].
constexpr int power_of_two(int64_t value, int low, int high) {
  int result = low;
  while (result < value && result < high) result *= 2;
  return result;
}

/// The parameters of a kernel, gathered as its text is written. Each is named by its position, so
/// that steps which differ only in their buffers have the same text. Indices are of type `idx`.
class Parameters {
 public:
  explicit Parameters(const Problem& problem)
      : buffers_(&problem.buffers),
        step_id_(problem.step.id),
        overflow_limit_(problem.overflow_limit),
        multiplies_codes_(plan::is_code_type(problem.step.precision) &&
                          (problem.step.as<plan::MatMul>() || problem.step.as<plan::Conv>())),
        multiplies_tf32_(plan::allows_tf32(problem.step)),
        convolves_(problem.step.as<plan::Conv>() != nullptr) {}

  /// Makes packed()[index] of the tactic usable as a constant buffer.
  plan::BufferId add_packed(int index, DType dtype);
  DType dtype(plan::BufferId buffer) const;
  bool is_constant(plan::BufferId buffer) const;

  std::string pointer(plan::BufferId buffer, int64_t skipped_elements = 0);
  /// What of an access's offset is better left to pointer(). Convolutions that differ only in the
  /// region of a Concat that they write then have the same text.
  int64_t skipped(const Size& offset) const {
    return convolves_ ? std::max<int64_t>(offset.constant(), 0) : 0;
  }
  /// A literal if the size is static. It must hold no index.
  std::string value(const Size& size);
  /// A float that instruction n needs, as an argument.
  std::string number(int n, float value);
  bool multiplies_codes() const { return multiplies_codes_; }
  bool multiplies_tf32() const { return multiplies_tf32_; }
  /// The last two arguments of checked_index().
  std::string fault();
  /// Whether stores to fp16 are to be watched for overflow.
  bool watches() const { return overflow_limit_ > 0; }
  /// The name of the thread's Watch (see watch.cuh).
  std::string watch();
  /// Declares that Watch, after the parameters. Empty if watch() was never called.
  std::string watch_declaration() const;

  /// Notes that the kernel computes this expression in `idx`.
  void computes(const Size& size);
  bool needs_wide(const Bindings& sizes) const;

  /// "f16* b0", ...
  std::vector<std::string> declarations(const std::string& prefix = "") const;
  std::vector<std::string> names(const std::string& prefix = "") const;
  void bind(const Bindings& sizes, bool wide, std::vector<Argument>& to) const;

 private:
  struct Entry {
    std::string type;
    std::string name;
    std::variant<Size, Argument> value;
    plan::BufferId buffer = -1;
    int64_t skipped_elements = 0;
  };
  struct Packed {
    int index;
    DType dtype;
  };
  const Packed* packed(plan::BufferId buffer) const;

  const std::vector<plan::Buffer>* buffers_;
  int step_id_;
  int overflow_limit_;
  bool multiplies_codes_;
  bool multiplies_tf32_;
  bool convolves_;
  std::vector<Packed> packed_;
  std::vector<Entry> entries_;
  std::vector<Size> computed_;
};

/// A value for a parameter of type `idx`.
Argument index_argument(int64_t value, bool wide);

/// The start of every program: its includes, and `idx`.
std::string preamble(bool wide);

/// A kernel, with both widths of index. Only the one that gets launched is compiled.
class GeneratedKernel {
 public:
  /// `text` follows the preamble, and its kernel's first parameters are `parameters`.
  GeneratedKernel(const std::string& entry, const std::string& text, Parameters parameters);

  /// `more` are the values of further `idx` parameters, to which the caller may add others.
  KernelLaunch launch(const Bindings& sizes, int64_t blocks, int threads,
                      const std::vector<int64_t>& more = {}) const;

 private:
  Parameters parameters_;
  std::shared_ptr<const Source> narrow_;
  std::shared_ptr<const Source> wide_;
};

}  // namespace plumb::backend::cuda::codegen
