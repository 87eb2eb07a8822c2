#include "core/fail.h"

namespace plumb {

void fail_internal(std::string_view what, const char* file, int line) {
  std::string_view path = file;
  const size_t folder = path.rfind('/', path.rfind('/') - 1);
  if (folder != std::string_view::npos) path.remove_prefix(folder + 1);
  fail<InternalError>("{} ({}:{}); this is a fault in Plumb, please report it", what, path, line);
}

}  // namespace plumb
