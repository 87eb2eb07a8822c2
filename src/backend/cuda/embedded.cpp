#include "backend/cuda/embedded.h"

#include "core/fail.h"

namespace plumb::backend::cuda {

std::string_view embedded(std::string_view path) {
  for (const EmbeddedFile& file : embedded_files())
    if (file.path == path) return file.text;
  fail_internal(fmt::format("there is no embedded file '{}'", path));
}

}  // namespace plumb::backend::cuda
