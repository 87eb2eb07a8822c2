#pragma once

#include <functional>
#include <map>

#include "backend/cpu/memory.h"
#include "backend/cpu/task.h"
#include "core/fork.h"
#include "plan/step.h"

namespace plumb::backend::cpu {

/// Lets an engine's variants share equal weights. It compares values, because each variant folds
/// its constants anew. Safe across threads.
class WeightPool {
 public:
  /// Equal values in this form that someone still holds, or else these. Those that are in a form
  /// were made for the kernels, and may be moved to where they are read faster.
  std::shared_ptr<const Tensor> share(Tensor values, const std::string& form);
  void forget_unused();
  /// Of the weights that someone holds.
  uint64_t bytes() const;

 private:
  /// The form, the size in bytes, and a digest of the first and last bytes.
  using Key = std::tuple<std::string, size_t, std::string>;

  mutable ForkSafeMutex mutex_;
  std::multimap<Key, std::weak_ptr<const Tensor>> entries_;
  Slabs slabs_;
};

/// The constants of the units that are compiled together, in every form that a step reads them in.
/// None stays in a mapped file, so a run does not depend on what becomes of that.
class Weights {
 public:
  explicit Weights(WeightPool& pool) : pool_(pool) {}

  const void* plain(const plan::Buffer& buffer);

  /// What `arrange` makes of the values; `form` names the arrangement. The values as given do not
  /// stay in memory on its account.
  const void* arranged(const plan::Buffer& buffer, const std::string& form,
                       const std::function<Tensor(const Tensor&)>& arrange);

 private:
  struct Entry {
    ir::Constant source;  ///< Keeps its identity from being reused.
    std::shared_ptr<const Tensor> values;
  };

  WeightPool& pool_;
  std::map<std::tuple<const void*, DType, std::string>, Entry> entries_;
};

/// What compiling a step draws on.
struct Resources {
  const std::vector<plan::Buffer>& buffers;
  Weights& weights;
  int threads;

  /// An id past the block's buffers, which stands for Frame::staging as F32 or I32.
  plan::BufferId staging(DType type) const {
    return static_cast<plan::BufferId>(buffers.size()) + (type == DType::I32 ? 1 : 0);
  }
  Slot slot(plan::BufferId id) const;
  /// Whether the view is of a constant and no symbol shapes it, so that it can be packed now.
  bool is_fixed(const plan::View& view) const;
};

}  // namespace plumb::backend::cpu
