#include "core/mapping.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "core/bus_error.h"
#include "core/fail.h"

namespace plumb {
namespace {

bool is_same_time(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/// A little of the bytes at evenly spaced places, and their end, where an engine file has the
/// checksum of all its sections.
std::string samples_of(std::span<const std::byte> mapping) {
  constexpr size_t kPlaces = 16;
  constexpr size_t kLength = 256;
  const std::string_view text = Bytes{mapping}.text();
  std::string samples(text.substr(text.size() - std::min(text.size(), kLength)));
  for (size_t k = 0; k < kPlaces; ++k) samples += text.substr(text.size() / kPlaces * k, kLength);
  return samples;
}

}  // namespace

/// It holds no descriptor, since a model may have more files than a process can keep open.
class FileWatch {
 public:
  FileWatch(const std::string& path, const struct stat& status, std::span<const std::byte> mapping)
      : status_(status), mapping_(mapping), guard_(mapping), samples_(samples_of(mapping)) {
    std::error_code error;
    path_ = std::filesystem::canonical(path, error);
    if (error) path_ = path;
    ::madvise(const_cast<std::byte*>(mapping.data()), mapping.size(), MADV_DONTNEED);
  }

  const std::string& path() const { return path_; }
  bool has_changed() const { return differs() || guard_.has_faulted(); }

 private:
  bool differs() const {
    struct stat now = {};
    if (::stat(path_.c_str(), &now) == 0 && now.st_dev == status_.st_dev &&
        now.st_ino == status_.st_ino) {
      if (now.st_size != status_.st_size || !is_same_time(now.st_mtim, status_.st_mtim))
        return true;
      if (is_same_time(now.st_ctim, status_.st_ctim)) return false;
    }
    // The file was moved, or given other permissions, or rewritten with its old time put back.
    return samples_of(mapping_) != samples_;
  }

  std::string path_;
  struct stat status_;
  std::span<const std::byte> mapping_;
  BusErrorGuard guard_;
  std::string samples_;
};

std::shared_ptr<const FileWatch> watch_file(const std::string& path, const struct stat& status,
                                            std::span<const std::byte> mapping) {
  return std::make_shared<FileWatch>(path, status, mapping);
}

void Unmap::operator()(void* start) {
  watch.reset();
  ::munmap(start, bytes);
}

bool is_mapped(const std::shared_ptr<const void>& owner) {
  return std::get_deleter<Unmap>(owner) != nullptr;
}

void require_unchanged(const std::shared_ptr<const void>& owner) {
  const auto* mapping = std::get_deleter<Unmap>(owner);
  if (!mapping || !mapping->watch || !mapping->watch->has_changed()) return;
  fail<FileError>(
      "'{}' has changed since it was loaded, and this call needs the weights that it held; load it "
      "again. To replace a file that is in use, rename the new one over it",
      mapping->watch->path());
}

Tensor detached_from_file(const Tensor& tensor) {
  if (!is_mapped(tensor.owner())) return tensor;
  constexpr size_t kPiece = size_t{4} << 20;
  Tensor copy = Tensor::uninitialized(tensor.dtype(), tensor.shape());
  for (size_t done = 0; done < tensor.byte_count(); done += kPiece) {
    const size_t bytes = std::min(kPiece, tensor.byte_count() - done);
    const char* piece = static_cast<const char*>(tensor.data()) + done;
    std::memcpy(static_cast<char*>(copy.data()) + done, piece, bytes);
    evict(tensor.owner(), piece, bytes);
  }
  require_unchanged(tensor.owner());
  return copy;
}

}  // namespace plumb
