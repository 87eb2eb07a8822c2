#include "runtime/files/cache.h"

#include <cstdlib>
#include <filesystem>

#include "core/digest.h"
#include "core/fail.h"
#include "core/log.h"
#include "plumb/doctor.h"
#include "plumb/engine.h"
#include "runtime/files/cache_pruning.h"
#include "runtime/files/sections.h"

namespace plumb::runtime {
namespace {

namespace fs = std::filesystem;
using Entries = std::map<std::string, std::string>;

constexpr SectionFormat kCacheFormat{"PLMBCACH", 1, "cache"};
constexpr char kTacticLetter = 't';
constexpr uint64_t kMostCachedBytes = uint64_t{1} << 30;

void write_entries(const Sink& sink, const Entries& entries) {
  SectionWriter writer(sink, kCacheFormat);
  for (const auto& [name, value] : entries) writer.add(name, value);
  writer.finish();
}

Entries read_entries(const Bytes& bytes, std::string_view origin) {
  Entries entries;
  for (const auto& [name, value] : read_sections(bytes, kCacheFormat, origin)) {
    entries[name] = value.text();
  }
  return entries;
}

/// Whatever is wrong with the file, its entries can be found out again.
Entries read_if_sound(const std::string& path) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return {};
  try {
    return read_entries(map_file(path), path);
  } catch (const FileError&) {
    return {};
  }
}

/// A file that was cut short inside its magic number is still ours.
bool is_foreign(const Bytes& file) {
  return !has_magic(file, kCacheFormat) && !kCacheFormat.magic.starts_with(file.text());
}

}  // namespace

std::string cache_folder() {
  for (const auto& [variable, below] : {std::pair{"PLUMB_CACHE_DIR", ""},
                                        {"XDG_CACHE_HOME", "/plumb"},
                                        {"HOME", "/.cache/plumb"}}) {
    const char* value = std::getenv(variable);
    if (value && *value) return std::string(value) + below;
  }
  return {};
}

void EngineCache::set_fingerprint(std::string_view fingerprint) {
  scope_ = fmt::format("{}\n{}\n", version(), fingerprint);
}

std::string EngineCache::name_of(Kind kind, std::string_view key) const {
  return (kind == Kind::Tactic ? kTacticLetter : 'c') + digest(scope_ + std::string(key)).substr(1);
}

std::optional<std::string> EngineCache::find(Kind kind, std::string_view key) {
  const std::string name = name_of(kind, key);
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = own_.find(name); found != own_.end()) return found->second;
    if (const auto found = timings_.find(name); found != timings_.end()) {
      return own_[name] = found->second;
    }
  }
  if (folder_.empty()) return std::nullopt;
  Entries entries = read_if_sound(folder_ + "/" + name);
  if (!entries.contains(name)) return std::nullopt;
  note_use(folder_ + "/" + name);
  const std::scoped_lock lock(mutex_);
  return own_.try_emplace(name, std::move(entries[name])).first->second;
}

void EngineCache::store(Kind kind, std::string_view key, std::string value) {
  const std::string name = name_of(kind, key);
  std::error_code failure;
  if (!folder_.empty()) fs::create_directories(folder_, failure);
  if (!folder_.empty() && !failure) {
    std::call_once(pruned_, [&] { prune_daily(folder_, kMostCachedBytes); });
    try {
      write_atomically(folder_ + "/" + name,
                       [&](const Sink& sink) { write_entries(sink, {{name, value}}); });
    } catch (const FileError&) {  // NOLINT(bugprone-empty-catch)
      // A full or read-only cache folder only costs time.
    }
  }
  const std::scoped_lock lock(mutex_);
  own_[name] = std::move(value);
}

void EngineCache::write_own(const Sink& sink) const {
  std::unique_lock lock(mutex_);
  const Entries entries = own_;
  lock.unlock();  // The sink may be slow.
  write_entries(sink, entries);
}

void EngineCache::read_own(const Bytes& bytes, std::string_view origin) {
  const std::scoped_lock lock(mutex_);
  own_ = read_entries(bytes, origin);
}

void EngineCache::read_timing_cache(const std::string& path, const Monitor& monitor) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return;
  const Bytes file = map_file(path);
  if (file.span.empty()) return;
  if (is_foreign(file)) {
    fail<FileError>("'{}' is not a Plumb timing cache; name a new file, and it will be made", path);
  }
  try {
    const std::scoped_lock lock(mutex_);
    timings_ = read_entries(file, path);
  } catch (const FileError& error) {
    log(monitor, LogLevel::Warning, "{}; it will be rebuilt", error.what());
  }
}

void EngineCache::write_timing_cache(const std::string& path) const {
  Entries entries = read_if_sound(path);
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [name, value] : own_) {
      if (name.starts_with(kTacticLetter)) entries[name] = value;
    }
  }
  write_atomically(path, [&](const Sink& sink) { write_entries(sink, entries); });
}

}  // namespace plumb::runtime

bool plumb::is_foreign_timing_cache(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) && runtime::is_foreign(map_file(path));
}
