#include "model/identify.h"

namespace plumb::model {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic;
  const char* verdict;
};

constexpr const char* kPyTorch =
    "is a PyTorch checkpoint, not ONNX; export the model with torch.onnx.export";
constexpr const char* kTensorRT =
    "is a TensorRT engine, which only TensorRT can read; use the ONNX file that it was built from";
constexpr const char* kWebPage = "is a web page, not a model; download the file itself";

constexpr Signature kSignatures[] = {
    {0, "version https://git-lfs", "is a Git LFS pointer, not the file itself; run 'git lfs pull'"},
    {0, "\x80\x02\x8a\x0a", kPyTorch},
    {0, "ptrt", kTensorRT},
    {0, "ftrt", kTensorRT},
    {0, "PLUMB", "is a Plumb engine, not an ONNX model; load it as an engine"},
    {0, "\x93NUMPY", "is a NumPy array, not ONNX"},
    {0, "\x89HDF", "is an HDF5 (Keras) file; convert the model to ONNX"},
    {0, "GGUF", "is a GGUF file; export the original model to ONNX"},
    {0, "\x1f\x8b", "is compressed with gzip; unpack it first"},
    {4, "TFL3", "is a TensorFlow Lite model; convert it to ONNX"},
    {4, "ORTM", "is in ONNX Runtime's own format; use the ONNX file that it was made from"},
    {6, "\0\0{\""sv,
     "is a safetensors file, which holds weights but no graph; export the model to ONNX"},
    {0, "<!DOCTYPE", kWebPage},
    {0, "<!doctype", kWebPage},
    {0, "<html", kWebPage},
    {0, "ir_version", "is ONNX in text form; save it in the binary form with onnx.save"},
    {0, "\x80\x02", "is a Python pickle, not ONNX; export the model to ONNX"},
    {0, "\x80\x04", "is a Python pickle, not ONNX; export the model to ONNX"},
    {0, "\x80\x05", "is a Python pickle, not ONNX; export the model to ONNX"},
};

}  // namespace

std::optional<std::string> identify(std::string_view file) {
  if (file.empty()) return "is empty";
  for (const auto& [offset, magic, verdict] : kSignatures) {
    if (file.size() >= offset && file.substr(offset).starts_with(magic)) return verdict;
  }
  const auto mentions = [head = file.substr(0, 16384)](std::string_view text) {
    return head.find(text) != std::string_view::npos;
  };
  if (file.starts_with("PK\x03\x04")) {
    if (mentions(".pkl") || mentions("/data/")) return kPyTorch;
    if (mentions(".npy")) return "is a NumPy archive (.npz), not ONNX";
    return "is a zip archive; unpack it first";
  }
  // Some tools put JSON metadata before the engine.
  if (mentions("}ptrt") || mentions("}ftrt")) return kTensorRT;
  return std::nullopt;
}

}  // namespace plumb::model
