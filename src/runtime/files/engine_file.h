#pragma once

#include <optional>
#include <string>

#include "core/file.h"
#include "model/graph.h"
#include "plumb/options.h"
#include "runtime/engine/variant.h"

namespace plumb::runtime {

/// What an engine file says beside its model. The options are durable; the rest says whether the
/// compiled part can be used.
struct EngineRecord {
  BuildOptions options;
  std::string release;
  std::string device_name;
  std::string fingerprint;
  std::vector<VariantExample> variants;  ///< To compile as the engine loads.
};

struct EngineFile {
  EngineRecord record;
  model::Model model;
  std::optional<Bytes> compiled;
};

void write_engine_file(const Sink& sink, const EngineRecord& record, const model::Model& model,
                       const std::function<void(const Sink&)>& write_compiled);

/// The model's weights borrow from `file`. Throws FileError.
EngineFile read_engine_file(const Bytes& file, const std::string& origin);

bool starts_as_engine(const Bytes& file);

}  // namespace plumb::runtime
