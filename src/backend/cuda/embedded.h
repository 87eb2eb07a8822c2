#pragma once

#include <span>
#include <string_view>

/// The .cuh files of this folder and those below it, as they were at build time.
namespace plumb::backend::cuda {

struct EmbeddedFile {
  const char* path;  ///< From this folder, as a program includes it: "codegen/prelude.cuh".
  const char* text;
};

std::span<const EmbeddedFile> embedded_files();

/// The text of one of them.
std::string_view embedded(std::string_view path);

/// Changes when any of them does.
std::string_view embedded_digest();

}  // namespace plumb::backend::cuda
