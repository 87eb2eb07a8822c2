#pragma once

#include <string>
#include <vector>

namespace plumb::cli {

/// What a command reads, none of which it may write over.
struct FilesRead {
  std::vector<std::string> models;  ///< With their external data. An engine file may be one.
  std::vector<std::string> others;  ///< Files, folders of inputs, or lists of INPUT:PATH.
};

/// Throws FileError, before any long work, if `output` cannot be written or is one of those files.
void check_output_path(const std::string& output, const FilesRead& read);

}  // namespace plumb::cli
