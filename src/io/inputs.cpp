#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <deque>
#include <filesystem>

#include "core/fail.h"
#include "core/file.h"
#include "core/integers.h"
#include "core/text.h"
#include "io/npy.h"
#include "plumb/io.h"

namespace plumb {
namespace {

bool exists(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0;
}

/// The input's shape in a raw file of `byte_count` bytes.
Shape raw_shape(const TensorInfo& input, const Shapes& shapes, size_t byte_count) {
  if (const auto given = shapes.find(input.name); given != shapes.end()) return given->second;
  Shape shape = input.shape;
  const auto dynamic = std::count(shape.begin(), shape.end(), -1);
  if (dynamic > 1) fail<FileError>("raw bytes do not tell its dynamic sizes; give its shape");
  if (dynamic == 1) {
    int64_t& size = *std::find(shape.begin(), shape.end(), -1);
    size = 1;
    const int64_t bits = element_count(shape) * bit_size(input.dtype);
    // The last byte of a packed type may be only partly used.
    if (bits > 0)
      size = divide_up(std::max<int64_t>(8 * static_cast<int64_t>(byte_count) - 7, 0), bits);
  }
  return shape;
}

bool is_folder_of_samples(const std::string& source) {
  return exists(source + "/.") && !exists(source + "/input_0.pb");
}

/// The sources, with each folder of samples replaced by those.
std::vector<std::string> with_samples_listed(const std::vector<std::string>& sources,
                                             size_t input_count) {
  std::vector<std::string> listed;
  for (const std::string& source : sources) {
    if (!is_folder_of_samples(source)) {
      listed.push_back(source);
      continue;
    }
    const auto before = std::ssize(listed);
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(source, error)) {
      const std::string path = entry.path();
      const bool is_sample = path.ends_with(".npz") || path.ends_with(".json") ||
                             (path.ends_with(".npy") && input_count == 1) ||
                             exists(path + "/input_0.pb");
      if (is_sample && !entry.path().filename().string().starts_with('.')) listed.push_back(path);
    }
    if (error) fail<FileError>("cannot read the folder '{}': {}", source, error.message());
    if (std::ssize(listed) == before) {
      fail<FileError>(
          "'{}' is a folder without input_0.pb or .npz files; save each set of inputs there as an "
          ".npz, or name the file to read",
          source);
    }
    std::sort(listed.begin() + before, listed.end());
  }
  return listed;
}

class InputReader {
 public:
  InputReader(const std::vector<TensorInfo>& inputs, const std::vector<TensorInfo>& optional,
              const Shapes& shapes)
      : inputs_(inputs), named_(inputs), shapes_(shapes) {
    named_.insert(named_.end(), optional.begin(), optional.end());
  }

  std::vector<Tensors> read_all(const std::vector<std::string>& sources) {
    for (const std::string& source : with_samples_listed(sources, inputs_.size())) read(source);
    std::vector<Tensors> iterations = finish();
    if (iterations.empty()) fail<UsageError>("no file of inputs is named");
    return iterations;
  }

 private:
  void read(const std::string& source) {
    const bool is_folder = exists(source + "/.");
    if (!is_folder && (exists(source) || source.find(':') == std::string::npos))
      return read_file(source);
    // Its files are gathered first, since together they may be a further iteration.
    InputReader group(inputs_, {named_.begin() + std::ssize(inputs_), named_.end()}, shapes_);
    is_folder ? group.read_folder(source) : group.read_list(source);
    merge(source, group.finish());
  }

  std::vector<Tensors> finish() {
    for (const auto& [path, tensor] : unnamed_) {
      const auto unset = std::find_if(inputs_.begin(), inputs_.end(), [&](const TensorInfo& input) {
        return iterations_.empty() || !iterations_.front().contains(input.name);
      });
      if (unset == inputs_.end() && inputs_.size() != 1) {
        fail<InputError>("the model has no input left for '{}'", path);
      }
      const TensorInfo& input = unset == inputs_.end() ? inputs_.front() : *unset;
      merge(path, {Tensors{{input.name, tensor}}});
    }
    return std::move(iterations_);
  }

  void read_list(std::string_view rest) {
    while (!rest.empty()) {
      const TensorInfo& input = take_name(rest);
      const size_t end = exists(std::string(rest)) ? std::string_view::npos : rest.find(',');
      const std::string path(rest.substr(0, end));
      rest.remove_prefix(std::min(path.size() + 1, rest.size()));
      read_named(input, path);
    }
  }

  /// Names may hold colons, so only the model can tell where one ends.
  const TensorInfo& take_name(std::string_view& rest) const {
    const TensorInfo* best = nullptr;
    size_t best_length = 0;
    std::vector<std::string> names;
    for (const TensorInfo& input : named_) {
      names.push_back(input.name);
      for (const char* quote : {"", "'", "\""}) {
        const std::string prefix = fmt::format("{0}{1}{0}:", quote, input.name);
        if (!rest.starts_with(prefix) || prefix.size() <= best_length) continue;
        best = &input;
        best_length = prefix.size();
      }
    }
    if (best == nullptr) {
      fail<InputError>("'{}' is neither a file nor INPUT:FILE; the model's inputs are: {}", rest,
                       join(names, ", "));
    }
    rest.remove_prefix(best_length);
    return *best;
  }

  void read_folder(const std::string& folder) {
    const auto path = [&](int index) { return fmt::format("{}/input_{}.pb", folder, index); };
    for (int index = 0; exists(path(index)); ++index) read_file(path(index));
  }

  void read_file(const std::string& path) {
    if (path.ends_with(".bin") && inputs_.size() == 1) return read_named(inputs_.front(), path);
    const std::vector<Tensors> sets = read_tensors(path);
    if (sets.size() == 1 && sets.front().size() == 1 && sets.front().contains("")) {
      unnamed_.emplace_back(path, sets.front().at(""));
    } else {
      merge(path, sets);
    }
  }

  void read_named(const TensorInfo& input, const std::string& path) {
    const auto has_extension = [&](const char* extension) { return path.ends_with(extension); };
    if (std::ranges::none_of(std::array{".npy", ".npz", ".pb", ".json"}, has_extension)) {
      return merge(path, {Tensors{{input.name, read_raw(input, path)}}});
    }
    std::vector<Tensors> sets = read_tensors(path);
    for (Tensors& set : sets) {
      const auto found = set.size() == 1 ? set.begin() : set.find(input.name);
      if (found == set.end()) fail<InputError>("'{}' has no array '{}'", path, input.name);
      set = {{input.name, found->second}};
    }
    merge(path, sets);
  }

  Tensor read_raw(const TensorInfo& input, const std::string& path) const {
    const Bytes file = map_file(path);
    try {
      if (io::is_npy(file.text())) return io::parse_npy(file.text());
      return io::tensor_from_bytes(input.dtype, raw_shape(input, shapes_, file.span.size()),
                                   file.text());
    } catch (const FileError& error) {
      fail<FileError>("cannot read input '{}' from '{}': {}", input.name, path, error.what());
    }
  }

  /// A file that sets the same inputs again adds iterations. One that sets others joins them.
  void merge(const std::string& path, const std::vector<Tensors>& sets) {
    if (iterations_.empty() || same_names(iterations_.back(), sets.front())) {
      iterations_.insert(iterations_.end(), sets.begin(), sets.end());
      return;
    }
    if (sets.size() != 1 && sets.size() != iterations_.size()) {
      fail<InputError>("'{}' has {} iterations, but the files before it have {}", path, sets.size(),
                       iterations_.size());
    }
    for (size_t i = 0; i < iterations_.size(); ++i) {
      for (const auto& [name, tensor] : sets[i % sets.size()]) {
        if (!iterations_[i].emplace(name, tensor).second) {
          fail<InputError>("'{}' sets input '{}' a second time", path, name);
        }
      }
    }
  }

  static bool same_names(const Tensors& a, const Tensors& b) {
    return std::ranges::equal(a, b,
                              [](const auto& x, const auto& y) { return x.first == y.first; });
  }

  const std::vector<TensorInfo>& inputs_;
  std::vector<TensorInfo> named_;  ///< Those, then the optional ones, which are only set by name.
  const Shapes& shapes_;
  std::vector<Tensors> iterations_;
  std::vector<std::pair<std::string, Tensor>> unnamed_;  ///< With their paths.
};

}  // namespace

std::vector<Tensors> read_inputs(const std::vector<std::string>& sources,
                                 const std::vector<TensorInfo>& inputs, const Shapes& shapes) {
  return InputReader(inputs, {}, shapes).read_all(sources);
}

std::vector<Tensors> read_inputs(const std::vector<std::string>& sources, const Model& model,
                                 const Shapes& shapes) {
  return InputReader(model.inputs(), model.optional_inputs(), shapes).read_all(sources);
}

InputStream stream_inputs(const std::vector<std::string>& sources,
                          const std::vector<TensorInfo>& inputs, const Shapes& shapes) {
  std::vector<std::string> files = with_samples_listed(sources, inputs.size());
  if (files.empty()) fail<UsageError>("no file of inputs is named");
  std::vector<Tensors> first = read_inputs({files.front()}, inputs, shapes);
  const auto is_set = [&](const TensorInfo& input) { return first.front().contains(input.name); };
  if (!std::ranges::all_of(inputs, is_set)) {
    first = read_inputs(files, inputs, shapes);
    files.resize(1);
  }
  const int64_t expected = std::ssize(first) * std::ssize(files);
  auto next = [=, read = size_t{1},
               waiting = std::deque<Tensors>(first.begin(), first.end())]() mutable {
    if (waiting.empty() && read < files.size())
      std::ranges::move(read_inputs({files[read++]}, inputs, shapes), std::back_inserter(waiting));
    std::optional<Tensors> set;
    if (waiting.empty()) return set;
    set = std::move(waiting.front());
    waiting.pop_front();
    return set;
  };
  return {std::move(next), expected};
}

}  // namespace plumb
