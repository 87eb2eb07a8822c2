#include "runtime/files/sections.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/fail.h"

namespace plumb::runtime {
namespace {

static_assert(std::endian::native == std::endian::little, "files are little-endian");

struct Header {
  char magic[8];
  uint32_t version;
  uint32_t reserved;
};

struct Entry {
  char tag[32];
  uint64_t offset;
  uint64_t size;
  uint64_t checksum;
};

struct Footer {
  uint64_t table_size;
  uint64_t table_checksum;
  char magic[8];
};

template <class T>
std::string_view bytes_of(const T& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

template <class T>
T record_at(std::string_view bytes, size_t offset) {
  T record;
  std::memcpy(&record, bytes.data() + offset, sizeof record);
  return record;
}

class Checksum {
 public:
  Checksum() : state_(XXH3_createState(), XXH3_freeState) {
    if (!state_) throw std::bad_alloc();
    XXH3_64bits_reset(state_.get());
  }
  void add(std::string_view bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }
  uint64_t value() const { return XXH3_64bits_digest(state_.get()); }

 private:
  std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state_;
};

/// Leaves no more than one piece of a large mapped section resident.
uint64_t checksum_of(const Bytes& bytes) {
  constexpr size_t kPiece = size_t{16} << 20;
  Checksum sum;
  for (size_t offset = 0; offset < bytes.span.size(); offset += kPiece) {
    const std::string_view piece = bytes.text().substr(offset, kPiece);
    sum.add(piece);
    if (bytes.span.size() > kPiece) evict(bytes.owner, piece.data(), piece.size());
  }
  return sum.value();
}

}  // namespace

SectionWriter::SectionWriter(const Sink& sink, const SectionFormat& format)
    : sink_(sink), magic_(format.magic) {
  Header header{.version = format.version};
  magic_.copy(header.magic, sizeof header.magic);
  put(bytes_of(header));
}

void SectionWriter::put(std::string_view bytes) {
  sink_(bytes);
  position_ += bytes.size();
}

void SectionWriter::add(std::string_view tag, const std::function<void(const Sink&)>& write) {
  put(std::string(-position_ % kSectionAlignment, '\0'));
  Entry entry{.offset = position_};
  ensure(tag.size() <= sizeof entry.tag, "a section's tag fits");
  tag.copy(entry.tag, tag.size());
  Checksum sum;
  write([&](std::string_view bytes) {
    sum.add(bytes);
    put(bytes);
  });
  entry.size = position_ - entry.offset;
  entry.checksum = sum.value();
  table_ += bytes_of(entry);
}

void SectionWriter::add(std::string_view tag, std::string_view bytes) {
  add(tag, [&](const Sink& sink) { sink(bytes); });
}

void SectionWriter::finish() {
  Footer footer{table_.size(), XXH3_64bits(table_.data(), table_.size())};
  magic_.copy(footer.magic, sizeof footer.magic);
  put(table_);
  put(bytes_of(footer));
}

bool has_magic(const Bytes& file, const SectionFormat& format) {
  return file.text().starts_with(format.magic);
}

std::map<std::string, Bytes> read_sections(const Bytes& file, const SectionFormat& format,
                                           std::string_view origin) {
  const auto expect = [&](bool holds, std::string_view fault) {
    if (!holds) fail<FileError>("the {} '{}' is {}", format.what, origin, fault);
  };
  const std::string_view text = file.text();
  expect(has_magic(file, format), "damaged at its start");
  expect(text.size() >= sizeof(Header) + sizeof(Footer), "cut short");
  const auto header = record_at<Header>(text, 0);
  expect(header.version != 0 && header.reserved == 0, "damaged at its start");
  expect(header.version <= format.version,
         fmt::format("of format {}, and this release reads up to format {}; upgrade Plumb",
                     header.version, format.version));

  const size_t table_end = text.size() - sizeof(Footer);
  const auto footer = record_at<Footer>(text, table_end);
  expect(std::string_view(footer.magic, sizeof footer.magic) == format.magic,
         "cut short, or damaged at its end");
  expect(footer.table_size <= table_end && footer.table_size % sizeof(Entry) == 0,
         "damaged at its end");
  const size_t table_start = table_end - footer.table_size;
  expect(XXH3_64bits(text.data() + table_start, footer.table_size) == footer.table_checksum,
         "damaged: its table of sections fails its checksum");

  std::map<std::string, Bytes> sections;
  uint64_t end = sizeof(Header);
  for (size_t at = table_start; at < table_end; at += sizeof(Entry)) {
    const auto entry = record_at<Entry>(text, at);
    const std::string tag(entry.tag, strnlen(entry.tag, sizeof entry.tag));
    expect(entry.offset >= end && entry.offset <= table_start &&
               entry.size <= table_start - entry.offset,
           "damaged: a section is out of place");
    end = entry.offset + entry.size;
    const Bytes section = file.slice(entry.offset, entry.size);
    expect(checksum_of(section) == entry.checksum,
           fmt::format("damaged: its section '{}' fails its checksum", tag));
    sections[tag] = section;
  }
  return sections;
}

}  // namespace plumb::runtime
