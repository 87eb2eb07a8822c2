#include "cli/overwrite.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "plumb/engine.h"
#include "plumb/error.h"
#include "plumb/io.h"

namespace plumb::cli {
namespace {

/// Names and paths may both hold colons and commas, so every way to read the list is given.
void add_readings(const std::string& list, std::vector<std::string>& paths) {
  paths.push_back(list);
  for (size_t colon = list.find(':'); colon != list.npos; colon = list.find(':', colon + 1)) {
    paths.push_back(list.substr(colon + 1));
    paths.push_back(paths.back().substr(0, paths.back().find(',')));
  }
}

std::vector<std::string> paths_of(const FilesRead& read) {
  std::vector<std::string> paths;
  for (const std::string& model : read.models) {
    if (model.empty()) continue;
    paths.push_back(model);
    if (!is_engine_file(model)) std::ranges::move(external_files(model), std::back_inserter(paths));
  }
  for (const std::string& list : read.others) {
    add_readings(list, paths);
    for (int index = 0;; ++index) {
      const std::string in_folder = fmt::format("{}/input_{}.pb", list, index);
      if (access(in_folder.c_str(), F_OK) != 0) break;
      paths.push_back(in_folder);
    }
  }
  return paths;
}

}  // namespace

void check_output_path(const std::string& output, const FilesRead& read) {
  const auto refuse = [&](std::string_view cause) {
    throw FileError(fmt::format("cannot write '{}': {}", output, cause));
  };
  struct stat written{};
  if (stat(output.c_str(), &written) != 0) {
    const std::string folder = output.substr(0, output.rfind('/') + 1) + ".";
    if (access(folder.c_str(), W_OK) != 0) refuse(std::generic_category().message(errno));
    return;
  }
  if (S_ISDIR(written.st_mode)) refuse("it is a folder; name a file");
  for (const std::string& path : paths_of(read)) {
    struct stat given{};
    if (stat(path.c_str(), &given) == 0 && given.st_dev == written.st_dev &&
        given.st_ino == written.st_ino) {
      refuse("it is the file being read; choose another name");
    }
  }
}

}  // namespace plumb::cli
