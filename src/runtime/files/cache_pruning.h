#pragma once

#include <cstdint>
#include <string>

/// Keeps the cache folder from growing for ever. Nothing here fails: a cache only saves time.
namespace plumb::runtime {

void note_use(const std::string& entry);

/// Removes the least recently used entries beyond `most_bytes`, unless that was done in the last
/// day. Files that are not named as entries are left alone.
void prune_daily(const std::string& folder, uint64_t most_bytes);

}  // namespace plumb::runtime
