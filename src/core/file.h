#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace plumb {

/// Read-only bytes and what keeps them alive.
struct Bytes {
  std::span<const std::byte> span;
  std::shared_ptr<const void> owner;

  static Bytes adopt(std::string bytes);
  std::string_view text() const {
    return {reinterpret_cast<const char*>(span.data()), span.size()};
  }
  Bytes slice(size_t offset, size_t count) const { return {span.subspan(offset, count), owner}; }
};

/// Maps a file (a pipe is read instead). Throws FileError, with the path and the cause.
Bytes map_file(const std::string& path);

/// If `owner` came from map_file, takes the range out of this process's resident memory; it is
/// read back on the next access. Otherwise does nothing.
void evict(const std::shared_ptr<const void>& owner, const void* data, size_t bytes);

/// Takes a file's bytes in order.
using Sink = std::function<void(std::string_view bytes)>;

/// Replaces `path` with what `write` gives its sink. A failure or a kill at any point leaves the
/// old file whole. Throws FileError.
void write_atomically(const std::string& path, const std::function<void(const Sink&)>& write);

}  // namespace plumb
