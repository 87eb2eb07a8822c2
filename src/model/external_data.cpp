#include "model/external_data.h"

#include <algorithm>
#include <filesystem>

#include "core/fail.h"
#include "core/mapping.h"

namespace plumb::model {
namespace {

namespace fs = std::filesystem;

bool contains(const fs::path& folder, const fs::path& file) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first ==
         folder.end();
}

std::vector<fs::path> allowed_folders(const std::string& folder, const std::string& model_path) {
  std::vector<fs::path> allowed;
  std::error_code error;
  if (const fs::path model = fs::canonical(model_path, error); !error) {
    allowed.push_back(model.parent_path());
  }
  const fs::path home = fs::canonical(folder, error);
  if (error) return allowed;
  allowed.push_back(home);
  for (fs::path above = home; above.has_relative_path(); above = above.parent_path()) {
    if (above.filename() == "snapshots") allowed.push_back(above.parent_path() / "blobs");
  }
  return allowed;
}

Bytes open(const std::string& folder, const std::string& model_path, const std::string& location) {
  if (folder.empty()) {
    fail<FileError>("the model keeps its weights in '{}'; load it by its path, or give its folder",
                    location);
  }
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos) {
    fail<ModelError>("the external data '{}' is not a file inside the model's folder", location);
  }
  const fs::path path = fs::path(folder) / relative;
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error) {
    fail<FileError>(
        "the model keeps its weights in '{}', which cannot be opened ({}); copy that file, under "
        "that name, along with the model",
        path.string(), error.message());
  }
  if (std::ranges::none_of(allowed_folders(folder, model_path),
                           [&](const fs::path& allowed) { return contains(allowed, real); })) {
    fail<ModelError>(
        "the external data '{}' is a link that leads out of the model's folder; copy the file "
        "there",
        location);
  }
  if (!fs::is_regular_file(real, error)) {
    fail<FileError>("the external data '{}' is not a regular file", path.string());
  }
  return map_weights(real.string());
}

}  // namespace

ExternalFiles files_beside(const std::string& folder, const std::string& model_path) {
  auto mapped = std::make_shared<std::map<std::string, Bytes>>();
  return [=](const std::string& location) {
    const auto found = mapped->find(location);
    if (found != mapped->end()) return found->second;
    return (*mapped)[location] = open(folder, model_path, location);
  };
}

}  // namespace plumb::model
