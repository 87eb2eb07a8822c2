#pragma once

#include <set>
#include <type_traits>

#include "model/graph.h"

namespace plumb::model {

/// The files that hold a model's weights, which someone may write into while it is in use.
class MappedFiles {
 public:
  explicit MappedFiles(const Model& model) { add(model.graph); }
  explicit MappedFiles(std::shared_ptr<const void> file) : owners_{std::move(file)} {}

  /// Returns work(). Throws FileError instead if a file has changed, before or during the work.
  template <class Work>
  std::invoke_result_t<Work> read(const Work& work) const {
    require_unchanged();
    try {
      if constexpr (std::is_void_v<std::invoke_result_t<Work>>) {
        work();
        require_unchanged();
      } else {
        auto result = work();
        require_unchanged();
        return result;
      }
    } catch (...) {
      require_unchanged();  // The work may have failed on bytes that are not the model's.
      throw;
    }
  }

  void require_unchanged() const;

 private:
  void add(const Graph& graph);
  void add(const Tensor& tensor);

  std::set<std::shared_ptr<const void>> owners_;
};

}  // namespace plumb::model
