#include "io/polygraphy.h"

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "io/base64.h"
#include "io/npy.h"
#include "io/npz.h"

namespace plumb::io {
namespace {

using nlohmann::json;

constexpr const char* kClass = "polygraphy_class";
constexpr const char* kRunner = "plumb";
constexpr int kMaxDepth = 64;

bool is_utf16(std::string_view bytes) {
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
}

/// Windows PowerShell saves text as UTF-16. JSON can say the same in ASCII, with escapes.
std::string ascii_of_utf16(std::string_view bytes) {
  const size_t high = bytes.starts_with('\xFF') ? 1 : 0;
  std::string text;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    const int unit = (uint8_t(bytes[at + high]) << 8) | uint8_t(bytes[at + 1 - high]);
    text += unit < 0x80 ? std::string(1, char(unit)) : fmt::format("\\u{:04x}", unit);
  }
  return text;
}

json parse_json(std::string_view text) {
  const auto limit_depth = [](int depth, json::parse_event_t, json&) {
    if (depth > kMaxDepth) fail<FileError>("its JSON nests deeper than {} levels", kMaxDepth);
    return true;
  };
  try {
    return json::parse(text, limit_depth);
  } catch (const json::exception& error) {
    // The message opens with the exception's id and may quote a whole array.
    const std::string_view what = error.what();
    const size_t start = what.find("] ") + 2;
    fail<FileError>("its JSON is cut short or damaged: {}",
                    what.substr(start, what.find("; last read") - start));
  }
}

const json* member(const json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

Tensor parse_array(const json& value) {
  const json* values = member(value, "values");
  const json& array = values != nullptr ? *values : value;
  if (const json* type = member(array, kClass); type != nullptr && *type == "Tensor") {
    fail<FileError>(
        "it is of Polygraphy's class 'Tensor', a PyTorch pickle, which Plumb never loads; save "
        "NumPy arrays instead");
  }
  const json* data = member(array, "array");
  if (data == nullptr || !data->is_string()) {
    fail<FileError>(
        "it is not an array as Polygraphy saves one; write the file with "
        "polygraphy.json.save_json, or use numpy.savez");
  }
  const std::string bytes = from_base64(data->get_ref<const std::string&>());
  if (!is_zip(bytes)) return parse_npy(bytes);
  // Early releases of Polygraphy wrapped each array in an .npz.
  const Tensors archive = parse_npz(bytes);
  if (archive.size() != 1) fail<FileError>("it holds {} arrays, not one", archive.size());
  return archive.begin()->second;
}

Tensors parse_iteration(const json& iteration) {
  const json* outputs = member(iteration, "runner_name") ? member(iteration, "outputs") : nullptr;
  const json& arrays = outputs != nullptr ? *outputs : iteration;
  if (!arrays.is_object()) {
    fail<FileError>("an iteration is a JSON {}, where Polygraphy has an object of arrays by name",
                    arrays.type_name());
  }
  Tensors tensors;
  for (const auto& [name, value] : arrays.get_ref<const json::object_t&>()) {
    try {
      tensors[name] = parse_array(value);
    } catch (const FileError& error) {
      fail<FileError>("array '{}': {}", name, error.what());
    }
  }
  return tensors;
}

const json& first_runners_iterations(const json& runners) {
  const bool valid = runners.is_array() && !runners.empty() && runners[0].is_array() &&
                     runners[0].size() == 2 && runners[0][1].is_array();
  if (!valid) fail<FileError>("its Polygraphy RunResults hold no runner's outputs");
  return runners[0][1];
}

json encode(const Tensor& tensor) {
  const NpyFile file(tensor);
  return {{"array", to_base64(file.header + std::string(bytes_of(file.elements)))},
          {kClass, "ndarray"}};
}

std::string dump(const json& document) {
  return document.dump(2, ' ', /*ensure_ascii=*/true, json::error_handler_t::replace) + '\n';
}

}  // namespace

bool is_json(std::string_view bytes) {
  if (is_utf16(bytes)) return true;
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  const size_t start = bytes.find_first_not_of(" \t\r\n");
  return start != std::string_view::npos && (bytes[start] == '[' || bytes[start] == '{');
}

std::string json_in_utf8(std::string_view bytes) {
  return is_utf16(bytes) ? ascii_of_utf16(bytes) : std::string(bytes);
}

std::vector<Tensors> parse_polygraphy(std::string_view bytes) {
  const json document = is_utf16(bytes) ? parse_json(ascii_of_utf16(bytes)) : parse_json(bytes);
  const json* runners = member(document, "lst");
  const json& list = runners != nullptr ? first_runners_iterations(*runners) : document;
  if (!list.is_array()) return {parse_iteration(list)};
  if (list.empty()) fail<FileError>("it holds no iterations");
  std::vector<Tensors> iterations;
  for (const json& iteration : list) iterations.push_back(parse_iteration(iteration));
  return iterations;
}

std::string polygraphy_inputs(const std::vector<Tensors>& iterations) {
  json list = json::array();
  for (const Tensors& tensors : iterations) {
    json arrays = json::object();
    for (const auto& [name, tensor] : tensors) arrays[name] = encode(tensor);
    list.push_back(std::move(arrays));
  }
  return dump(list);
}

std::string polygraphy_outputs(const std::vector<Tensors>& iterations) {
  json list = json::array();
  for (const Tensors& tensors : iterations) {
    json arrays = json::object();
    for (const auto& [name, tensor] : tensors) {
      arrays[name] = {{"values", encode(tensor)}, {kClass, "LazyArray"}};
    }
    list.push_back({{"outputs", std::move(arrays)},
                    {"runtime", nullptr},
                    {"runner_name", kRunner},
                    {kClass, "IterationResult"}});
  }
  const json runner = json::array({kRunner, std::move(list)});
  return dump({{"lst", json::array({runner})}, {kClass, "RunResults"}});
}

}  // namespace plumb::io
