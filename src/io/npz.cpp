#include "io/npz.h"

#include <zip.h>

#include <array>
#include <deque>

#include "core/fail.h"
#include "io/npy.h"

namespace plumb::io {
namespace {

template <auto release>
struct Releases {
  void operator()(auto* handle) const { release(handle); }
};
using Source = std::unique_ptr<zip_source_t, Releases<zip_source_free>>;
using Archive = std::unique_ptr<zip_t, Releases<zip_discard>>;
using Member = std::unique_ptr<zip_file_t, Releases<zip_fclose>>;

constexpr std::string_view kSuffix = ".npy";

Source memory_source(std::string_view bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr));
  if (!source) throw std::bad_alloc();
  return source;
}

Archive open_archive(const Source& source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error));
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!archive) fail<FileError>("the .npz archive is cut short or damaged ({})", cause);
  // The archive has taken over the reference that `source` will release.
  zip_source_keep(source.get());
  return archive;
}

/// Folders, and what macOS adds to an archive, are not arrays.
bool is_clutter(std::string_view name) {
  return name.ends_with('/') || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store");
}

std::vector<zip_stat_t> list_members(zip_t* archive, uint64_t archive_size) {
  const uint64_t limit = kInflationAllowance + kInflationRatio * archive_size;
  uint64_t left = limit;
  std::vector<zip_stat_t> members;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    zip_stat_t member;
    if (zip_stat_index(archive, i, 0, &member) != 0) {
      fail<FileError>("the .npz archive is damaged ({})", zip_strerror(archive));
    }
    if (std::string_view(member.name).ends_with("/data.pkl")) {
      fail<FileError>(
          "it was written by torch.save, whose pickles Plumb never loads; save the tensors with "
          "numpy.savez(path, name=tensor.numpy())");
    }
    if (member.size > left) {
      fail<FileError>(
          "its {} bytes would inflate past the limit of {}; save it uncompressed, with numpy.savez",
          archive_size, limit);
    }
    left -= member.size;
    if (!is_clutter(member.name)) members.push_back(member);
  }
  return members;
}

Tensor read_member(zip_t* archive, const zip_stat_t& stat) {
  const Member member(zip_fopen_index(archive, stat.index, 0));
  if (!member) throw FileError(zip_strerror(archive));
  // Asking for a byte more reaches the end, where the checksum is compared.
  const auto bytes = std::make_unique_for_overwrite<char[]>(stat.size + 1);
  uint64_t size = 0;
  zip_int64_t got = 0;
  while (size <= stat.size &&
         (got = zip_fread(member.get(), bytes.get() + size, stat.size + 1 - size)) > 0) {
    size += got;
  }
  const bool failed = got < 0 || zip_error_code_zip(zip_file_get_error(member.get())) != ZIP_ER_OK;
  if (failed || size != stat.size) {
    fail<FileError>("it is damaged ({})", failed ? zip_file_strerror(member.get()) : "wrong size");
  }
  return parse_npy({bytes.get(), size});
}

void add_member(zip_t* archive, const std::string& name, const NpyFile& file) {
  std::vector<zip_buffer_fragment_t> fragments;
  for (const std::string_view part : {std::string_view(file.header), bytes_of(file.elements)}) {
    auto* data = reinterpret_cast<zip_uint8_t*>(const_cast<char*>(part.data()));
    if (!part.empty()) fragments.push_back({data, part.size()});
  }
  zip_source_t* source = zip_source_buffer_fragment(archive, fragments.data(), fragments.size(), 0);
  const zip_int64_t index =
      zip_file_add(archive, (name + std::string(kSuffix)).c_str(), source, ZIP_FL_ENC_GUESS);
  if (index < 0) {
    zip_source_free(source);
    fail<FileError>("cannot save the tensor '{}': {}", name, zip_strerror(archive));
  }
  zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
  // 1980-01-01, so that equal tensors give equal files.
  zip_file_set_dostime(archive, index, 0, (1 << 5) | 1, 0);
}

void drain(zip_source_t* source, const Sink& sink) {
  ensure(zip_source_open(source) == 0, "an archive in memory opens");
  std::string chunk(1 << 20, '\0');
  while (const zip_int64_t got = zip_source_read(source, chunk.data(), chunk.size())) {
    ensure(got > 0, "an archive in memory can be read");
    sink({chunk.data(), static_cast<size_t>(got)});
  }
  zip_source_close(source);
}

constexpr std::array<char, 22> kEmptyArchive{'P', 'K', 5, 6};

}  // namespace

bool is_zip(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6");
}

Tensors parse_npz(std::string_view bytes) {
  const Source source = memory_source(bytes);
  const Archive archive = open_archive(source, ZIP_RDONLY);
  Tensors tensors;
  for (const zip_stat_t& member : list_members(archive.get(), bytes.size())) {
    std::string name = member.name;
    if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
    try {
      if (tensors.contains(name)) fail<FileError>("the archive holds it twice");
      tensors[name] = read_member(archive.get(), member);
    } catch (const FileError& error) {
      fail<FileError>("array '{}': {}", name, error.what());
    }
  }
  return tensors;
}

void write_npz(const Tensors& tensors, const Sink& sink) {
  // libzip writes nothing at all for an archive without members.
  if (tensors.empty()) return sink({kEmptyArchive.data(), kEmptyArchive.size()});
  std::deque<NpyFile> files;
  const Source source = memory_source({});
  Archive archive = open_archive(source, ZIP_TRUNCATE);
  for (const auto& [name, tensor] : tensors) {
    add_member(archive.get(), name, files.emplace_back(tensor));
  }
  zip_t* closing = archive.release();
  if (zip_close(closing) != 0) {
    archive.reset(closing);
    fail<FileError>("cannot make the .npz archive: {}", zip_strerror(closing));
  }
  drain(source.get(), sink);
}

}  // namespace plumb::io
