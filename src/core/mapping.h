#pragma once

#include <sys/stat.h>

#include "core/file.h"
#include "plumb/tensor.h"

/// Mapped files that stay in use, and that someone may meanwhile write into.
namespace plumb {

/// As map_file. If the file is later cut short, reading past its end gives zeros and not SIGBUS, so
/// whoever reads the bytes must call require_unchanged() afterwards.
Bytes map_weights(const std::string& path);

/// If `owner` came from map_weights, throws FileError once the file has been written into. Renaming
/// another file over it, or deleting it, leaves the mapped one as it is.
void require_unchanged(const std::shared_ptr<const void>& owner);

bool is_mapped(const std::shared_ptr<const void>& owner);

/// The tensor itself unless it is mapped, or else a copy. The file's pages are evicted as they are
/// copied, so the elements are never resident twice.
Tensor detached_from_file(const Tensor& tensor);

/// Tells whether a mapped file has changed.
class FileWatch;
std::shared_ptr<const FileWatch> watch_file(const std::string& path, const struct stat& status,
                                            std::span<const std::byte> mapping);

/// The deleter of a mapping, by which one is told from other memory.
struct Unmap {
  size_t bytes;
  std::shared_ptr<const FileWatch> watch;  ///< Null unless it is from map_weights.

  void operator()(void* start);
};

}  // namespace plumb
