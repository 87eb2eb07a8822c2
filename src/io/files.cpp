#include <set>

#include "core/fail.h"
#include "core/file.h"
#include "core/narrow.h"
#include "io/npy.h"
#include "io/npz.h"
#include "io/polygraphy.h"
#include "model/external_data.h"
#include "model/serialize.h"
#include "plumb/io.h"

namespace plumb {
namespace {

std::vector<Tensors> parse_any(const Bytes& file, const std::string& path) {
  const std::string_view bytes = file.text();
  if (io::is_zip(bytes)) return {io::parse_npz(bytes)};
  if (io::is_npy(bytes)) return {Tensors{{"", io::parse_npy(bytes)}}};
  if (bytes.empty()) fail<FileError>("it is empty");
  if (bytes.starts_with("version https://git-lfs")) {
    fail<FileError>("it is a Git LFS pointer, not the data; run 'git lfs pull'");
  }
  // A TensorProto has no magic number.
  if (path.ends_with(".pb")) {
    std::string name;
    const Tensor tensor = model::read_tensor_proto(file, &name);
    return {Tensors{{name, tensor.clone()}}};
  }
  if (io::is_json(bytes) || path.ends_with(".json")) return io::parse_polygraphy(bytes);
  if (bytes.starts_with('\x80')) {
    fail<FileError>("it looks like a pickle, which Plumb never loads; save it with numpy.savez");
  }
  fail<FileError>(
      "it is not an .npz, .npy, Polygraphy .json or TensorProto .pb file; give raw bytes as "
      "INPUT:FILE.bin");
}

void write_one_set(const std::string& path, const std::vector<Tensors>& iterations) {
  if (iterations.size() != 1) {
    fail<FileError>("'{}' cannot hold {} iterations; save them as .json", path, iterations.size());
  }
  if (path.ends_with(".pb"))
    fail<FileError>("cannot write '{}': Plumb reads .pb but does not write it; use .npz", path);
  const Tensors& tensors = iterations.front();
  const bool raw = path.ends_with(".bin");
  if (!raw && !path.ends_with(".npy")) {
    return write_atomically(path, [&](const Sink& sink) { io::write_npz(tensors, sink); });
  }
  if (tensors.size() != 1) {
    fail<FileError>("'{}' cannot hold {} tensors; save them as .npz", path, tensors.size());
  }
  write_atomically(path, [&](const Sink& sink) {
    const Tensor& tensor = tensors.begin()->second;
    if (raw) return sink(io::bytes_of(packed(tensor)));
    const io::NpyFile file(tensor);
    sink(file.header);
    sink(io::bytes_of(file.elements));
  });
}

}  // namespace

std::vector<Tensors> read_tensors(const std::string& path) {
  const Bytes file = map_file(path);
  try {
    return parse_any(file, path);
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    fail<FileError>("cannot read '{}': {}", path, error.what());
  }
}

std::vector<std::string> external_files(const std::string& model_path) {
  const size_t slash = model_path.rfind('/');
  const std::string beside = slash == std::string::npos ? "./" : model_path.substr(0, slash + 1);
  const model::ExternalFiles files = model::files_beside(beside, model_path);
  std::set<std::string> paths;
  const auto noting = [&](const std::string& location) {
    paths.insert(beside + location);
    return files(location);
  };
  model::read_model(map_file(model_path), noting, model_path);
  return {paths.begin(), paths.end()};
}

void write_text(const std::string& path, std::string_view text) {
  write_atomically(path, [&](const Sink& sink) { sink(text); });
}

void write_inputs(const std::string& path, const std::vector<Tensors>& iterations) {
  if (!path.ends_with(".json")) return write_one_set(path, iterations);
  write_text(path, io::polygraphy_inputs(iterations));
}

void write_outputs(const std::string& path, const std::vector<Tensors>& iterations) {
  if (!path.ends_with(".json")) return write_one_set(path, iterations);
  write_text(path, io::polygraphy_outputs(iterations));
}

}  // namespace plumb
