#pragma once

#include <string>

#include "model/serialize.h"

namespace plumb::model {

/// Maps, each once, the files that a model in `folder` names.
///
/// A file must lie in the folder or below it, links followed. Download caches keep a model and its
/// data as links into one store, so the folder that `model_path` itself leads to is allowed too, as
/// is the "blobs" folder of a Hugging Face snapshot. With no folder, every file is refused.
ExternalFiles files_beside(const std::string& folder, const std::string& model_path);

}  // namespace plumb::model
