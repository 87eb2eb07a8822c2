#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plumb/model.h"
#include "plumb/tensor.h"

// Tensor files. Readers tell a format by its content, writers by the path's extension. Writes are
// atomic, and everything here throws FileError with the path and the cause.
namespace plumb {

/// The sets of tensors in a file: one for .npz, .npy and TensorProto .pb, and one per iteration for
/// Polygraphy's JSON of inputs or of outputs (the first runner's). A tensor that its file does not
/// name has the name "".
PLUMB_API std::vector<Tensors> read_tensors(const std::string& path);

/// A model's inputs, one set per iteration, gathered from several sources. A source is a file that
/// read_tensors takes, a folder of input_N.pb files, or "a:a.npy,b:b.bin". Tensors without a name
/// go to the remaining inputs in order. Raw .bin files have their input's type, and its shape,
/// which `shapes` completes; one dynamic size can also follow from the file's length. A source that
/// sets the same inputs as those before it adds iterations. So does each sample in any other
/// folder, in order of name: an .npz or .json file, a folder of input_N.pb files, or if the model
/// has one input, an .npy file.
PLUMB_API std::vector<Tensors> read_inputs(const std::vector<std::string>& sources,
                                           const std::vector<TensorInfo>& inputs,
                                           const Shapes& shapes = {});

/// The same for a model's inputs, among which "a:a.npy" may also name an optional one.
PLUMB_API std::vector<Tensors> read_inputs(const std::vector<std::string>& sources,
                                           const Model& model, const Shapes& shapes = {});

/// Sets of inputs that come one at a time.
struct InputStream {
  std::function<std::optional<Tensors>()> next;  ///< Gives nothing after the last.
  int64_t expected_count = 0;                    ///< For showing progress; 0 if it is not known.
};

/// As read_inputs, but where each file has all the inputs, it is read only when its turn comes.
PLUMB_API InputStream stream_inputs(const std::vector<std::string>& sources,
                                    const std::vector<TensorInfo>& inputs,
                                    const Shapes& shapes = {});

/// Writes Polygraphy's JSON for a path that ends in .json, the only tensor for .npy or .bin, and
/// .npz otherwise. JSON alone holds several iterations. A type that NumPy lacks is saved as
/// float32, int8 or uint8, except in .bin, which packs types of fewer than 8 bits as ONNX does.
PLUMB_API void write_inputs(const std::string& path, const std::vector<Tensors>& iterations);
PLUMB_API void write_outputs(const std::string& path, const std::vector<Tensors>& iterations);

/// The files that an ONNX file keeps its weights in, beside itself.
PLUMB_API std::vector<std::string> external_files(const std::string& model_path);

/// Writes a report or any other text, atomically too.
PLUMB_API void write_text(const std::string& path, std::string_view text);

}  // namespace plumb
