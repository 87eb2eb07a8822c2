#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/file.h"

/// The container that engine files and caches share. docs/engine-file.md gives the layout.
namespace plumb::runtime {

inline constexpr size_t kSectionAlignment = 64;

struct SectionFormat {
  std::string_view magic;  ///< Eight bytes.
  uint32_t version;
  std::string_view what;  ///< "engine file", for messages.
};

class SectionWriter {
 public:
  SectionWriter(const Sink& sink, const SectionFormat& format);

  /// `tag` has at most 32 bytes. What `write` gives its sink is the section.
  void add(std::string_view tag, const std::function<void(const Sink&)>& write);
  void add(std::string_view tag, std::string_view bytes);
  void finish();

 private:
  void put(std::string_view bytes);

  const Sink& sink_;
  std::string_view magic_;
  uint64_t position_ = 0;
  std::string table_;
};

bool has_magic(const Bytes& file, const SectionFormat& format);

/// The sections by tag, each checked against its checksum. Throws FileError, naming `origin`, for
/// a file that is cut, damaged, or of a later version.
std::map<std::string, Bytes> read_sections(const Bytes& file, const SectionFormat& format,
                                           std::string_view origin);

}  // namespace plumb::runtime
