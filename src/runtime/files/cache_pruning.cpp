#include "runtime/files/cache_pruning.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

namespace plumb::runtime {
namespace {

namespace fs = std::filesystem;

constexpr size_t kNameLength = 32;

struct CacheFile {
  fs::path path;
  fs::file_time_type used;
  uint64_t bytes = 0;
};

bool is_entry_name(const std::string& name) {
  return name.size() == kNameLength && (name[0] == 'c' || name[0] == 't') &&
         name.find_first_not_of("0123456789abcdef", 1) == std::string::npos;
}

std::vector<CacheFile> entries_of(const fs::path& folder) {
  std::vector<CacheFile> entries;
  std::error_code failure;
  for (fs::directory_iterator file(folder, failure), end; !failure && file != end;
       file.increment(failure)) {
    if (!is_entry_name(file->path().filename())) continue;
    std::error_code gone;
    const auto used = file->last_write_time(gone);
    const uint64_t bytes = gone ? 0 : file->file_size(gone);
    if (!gone) entries.push_back({file->path(), used, bytes});
  }
  return entries;
}

}  // namespace

void note_use(const std::string& entry) {
  std::error_code ignored;
  fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
}

void prune_daily(const std::string& folder, uint64_t most_bytes) {
  const fs::path stamp = fs::path(folder) / ".plumb-pruned";
  std::error_code failure;
  const auto last = fs::last_write_time(stamp, failure);
  if (!failure && fs::file_time_type::clock::now() - last < std::chrono::hours(24)) return;
  if (!std::ofstream(stamp)) return;
  note_use(stamp);

  std::vector<CacheFile> entries = entries_of(folder);
  std::ranges::sort(entries, std::greater(), &CacheFile::used);
  uint64_t total = 0;
  for (const CacheFile& entry : entries) {
    total += entry.bytes;
    if (total > most_bytes) fs::remove(entry.path, failure);
  }
}

}  // namespace plumb::runtime
