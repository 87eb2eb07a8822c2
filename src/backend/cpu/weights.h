#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "backend/cpu/task.h"
#include "plan/step.h"

namespace plumb::backend::cpu {

/// An engine's constants, each held once in every form that a step reads it in.
class Weights {
 public:
  /// As given. Mapped weights stay mapped, so rows of a table that no run reads cost no memory.
  const void* plain(const plan::Buffer& buffer);

  /// What `arrange` makes of the values; `form` names the arrangement. The values as given do not
  /// stay in memory on its account.
  const void* arranged(const plan::Buffer& buffer, const std::string& form,
                       const std::function<Tensor(const Tensor&)>& arrange);

  uint64_t bytes() const { return bytes_; }

 private:
  struct Entry {
    ir::Constant source;  ///< Keeps its identity from being reused.
    Tensor values;
  };

  std::mutex mutex_;
  std::map<std::tuple<const void*, DType, std::string>, Entry> entries_;
  std::atomic<uint64_t> bytes_ = 0;
};

/// What compiling a step draws on.
struct Resources {
  const std::vector<plan::Buffer>& buffers;
  Weights& weights;
  int threads;

  /// An id past the block's buffers, which stands for Frame::staging as F32.
  plan::BufferId staging() const { return static_cast<plan::BufferId>(buffers.size()); }
  Slot slot(plan::BufferId id) const;
  /// Whether the view is of a constant and no symbol shapes it, so that it can be packed now.
  bool is_fixed(const plan::View& view) const;
};

}  // namespace plumb::backend::cpu
