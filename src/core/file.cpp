#include "core/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <system_error>
#include <utility>

#include "core/fail.h"
#include "core/mapping.h"

namespace plumb {
namespace {

[[noreturn]] void fail_file(std::string_view verb, const std::string& path, int error = errno) {
  fail<FileError>("cannot {} '{}': {}", verb, path, std::generic_category().message(error));
}

class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  int get() const { return fd_; }
  void reset(int fd = -1) {
    if (fd_ >= 0) ::close(fd_);
    fd_ = fd;
  }

 private:
  int fd_;
};

Bytes read_all(int fd, const std::string& path) {
  std::string bytes;
  char block[1 << 14];
  while (const ssize_t got = ::read(fd, block, sizeof block)) {
    if (got > 0) {
      bytes.append(block, got);
    } else if (errno != EINTR) {
      fail_file("read", path);
    }
  }
  return Bytes::adopt(std::move(bytes));
}

void write_all(int fd, std::string_view bytes, const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t put = ::write(fd, bytes.data(), bytes.size());
    if (put >= 0) {
      bytes.remove_prefix(put);
    } else if (errno != EINTR) {
      fail_file("write", path);
    }
  }
}

/// Gathers small pieces, so that a writer may hand over a few bytes at a time.
void write_buffered(int fd, const std::string& path,
                    const std::function<void(const Sink&)>& write) {
  constexpr size_t kCapacity = 1 << 16;
  std::string pending;
  write([&](std::string_view bytes) {
    if (pending.size() + bytes.size() > kCapacity) write_all(fd, std::exchange(pending, {}), path);
    if (bytes.size() > kCapacity) return write_all(fd, bytes, path);
    pending += bytes;
  });
  write_all(fd, pending, path);
}

/// With its trailing slash; empty for the current folder.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// Where a chain of symbolic links ends. Nothing need be there yet.
std::string follow_links(const std::string& path) {
  constexpr int kMaxLinks = 40;
  std::string current = path;
  for (int i = 0; i < kMaxLinks; ++i) {
    char target[PATH_MAX];
    const ssize_t length = ::readlink(current.c_str(), target, sizeof target);
    if (length <= 0) return current;
    current = (target[0] == '/' ? "" : folder_of(current)) + std::string(target, length);
  }
  fail_file("write", path, ELOOP);
}

/// A new file beside a target, which leaves nothing behind unless it is committed. Where the file
/// system allows, it has no name until then, so that not even a kill leaves litter.
class Draft {
 public:
  explicit Draft(const std::string& path) : path_(path), target_(follow_links(path)) {
#ifdef O_TMPFILE
    if (::access("/proc/self/fd", X_OK) == 0) {
      file_.reset(::open((folder_of(target_) + ".").c_str(), O_TMPFILE | kFlags, 0666));
    }
#endif
    if (file_.get() >= 0) return;
    claim_name([&](const char* name) {
      file_.reset(::open(name, O_CREAT | O_EXCL | kFlags, 0666));
      return file_.get() >= 0;
    });
  }
  ~Draft() {
    if (!name_.empty()) ::unlink(name_.c_str());
  }

  int fd() const { return file_.get(); }

  void commit() {
    if (::fsync(fd()) != 0 && errno != EINVAL) fail_file("write", path_);
    if (name_.empty()) {
      const std::string self = fmt::format("/proc/self/fd/{}", fd());
      claim_name([&](const char* name) {
        return ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
      });
    }
    if (::rename(name_.c_str(), target_.c_str()) != 0) fail_file("write", path_);
    name_.clear();
  }

 private:
  static constexpr int kFlags = O_WRONLY | O_CLOEXEC;

  void claim_name(const std::function<bool(const char*)>& create) {
    for (int attempt = 0; name_.empty(); ++attempt) {
      std::string name = fmt::format("{}.plumb-{}-{}.tmp", folder_of(target_), ::getpid(), attempt);
      if (create(name.c_str())) {
        name_ = std::move(name);
      } else if (errno != EEXIST) {
        fail_file("write", path_);
      }
    }
  }

  std::string path_;
  std::string target_;
  std::string name_;
  Descriptor file_;
};

enum class Changes : bool { Ignored, Watched };

Bytes map_or_read(const std::string& path, Changes changes) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status = {};
  if (file.get() < 0 || ::fstat(file.get(), &status) != 0) fail_file("read", path);
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return read_all(file.get(), path);
  const auto bytes = static_cast<size_t>(status.st_size);
  void* start = ::mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) return read_all(file.get(), path);
  const std::span mapping(static_cast<const std::byte*>(start), bytes);
  Unmap unmap{bytes, changes == Changes::Watched ? watch_file(path, status, mapping) : nullptr};
  return {mapping, std::shared_ptr<const void>(start, std::move(unmap))};
}

}  // namespace

Bytes Bytes::adopt(std::string bytes) {
  auto held = std::make_shared<const std::string>(std::move(bytes));
  return {std::as_bytes(std::span(*held)), held};
}

Bytes map_file(const std::string& path) { return map_or_read(path, Changes::Ignored); }

Bytes map_weights(const std::string& path) { return map_or_read(path, Changes::Watched); }

void evict(const std::shared_ptr<const void>& owner, const void* data, size_t bytes) {
  const auto* mapping = std::get_deleter<Unmap>(owner);
  if (mapping == nullptr) return;
  // Whole pages may go, since the mapping is read-only; but nothing outside it may be touched.
  const auto start = reinterpret_cast<uintptr_t>(owner.get());
  const auto first = reinterpret_cast<uintptr_t>(data);
  if (first < start || first - start + bytes > mapping->bytes) return;
  const size_t lead = first % ::sysconf(_SC_PAGESIZE);
  ::madvise(const_cast<char*>(static_cast<const char*>(data)) - lead, bytes + lead, MADV_DONTNEED);
}

void write_atomically(const std::string& path, const std::function<void(const Sink&)>& write) {
  if (path.empty()) fail_file("write", path, ENOENT);
  struct stat old = {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    const Descriptor file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (file.get() < 0) fail_file("write", path);
    return write_buffered(file.get(), path, write);
  }
  // A rename would replace a read-only file, which its owner has asked us not to.
  if (exists && ::access(path.c_str(), W_OK) != 0) fail_file("write", path);
  Draft draft(path);
  if (exists) ::fchmod(draft.fd(), old.st_mode & 0777);
  write_buffered(draft.fd(), path, write);
  draft.commit();
}

}  // namespace plumb
