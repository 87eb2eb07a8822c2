#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "model/serialize.h"

namespace plumb::model {

struct NamedTensor {
  std::string name;
  std::variant<Tensor, Unsupported> value;
};

/// Reads the tensors of one file, of which every message given to it must be a part.
class TensorReader {
 public:
  TensorReader(Bytes file, ExternalFiles external)
      : file_(std::move(file)), external_(std::move(external)) {}

  /// A large float initializer stays in place even if it is not aligned there.
  NamedTensor dense(std::string_view message, bool is_initializer = false) const;
  NamedTensor sparse(std::string_view message);

  /// Accounts for memory that the file's size does not bound. Throws ModelError past the limit.
  void expand(int64_t bytes);

 private:
  Bytes file_;
  ExternalFiles external_;
  int64_t expanded_ = 0;
};

}  // namespace plumb::model
