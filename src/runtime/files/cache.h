#pragma once

#include <map>
#include <mutex>
#include <string>

#include "backend/backend.h"
#include "core/file.h"
#include "core/fork.h"

namespace plumb::runtime {

/// $PLUMB_CACHE_DIR, else plumb in $XDG_CACHE_HOME or ~/.cache; empty if there is no home.
std::string cache_folder();

/// One engine's compiled code and tactic choices. An entry is looked for among the engine's own,
/// then in the timing cache, then in the cache folder, which processes share.
class EngineCache : public backend::Cache {
 public:
  /// Entries count only for this release on this device and its libraries.
  void set_fingerprint(std::string_view fingerprint);

  std::optional<std::string> find(Kind kind, std::string_view key) override;
  void store(Kind kind, std::string_view key, std::string value) override;

  /// The entries that this engine has used, as its file keeps them.
  void write_own(const Sink& sink) const;
  void read_own(const Bytes& bytes, std::string_view origin);

  /// A missing file is an empty cache, and a damaged one is rebuilt with a warning. A file that is
  /// something else is an error, so that it is never overwritten.
  void read_timing_cache(const std::string& path, const Monitor& monitor);
  /// Adds this engine's tactic choices to what the file holds now.
  void write_timing_cache(const std::string& path) const;

 private:
  using Entries = std::map<std::string, std::string>;

  std::string name_of(Kind kind, std::string_view key) const;

  std::string folder_ = cache_folder();
  std::string scope_;
  std::once_flag pruned_;
  mutable ForkSafeMutex mutex_;
  Entries own_;
  Entries timings_;
};

}  // namespace plumb::runtime
