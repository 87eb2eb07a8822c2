#pragma once

#include <string>
#include <vector>

namespace plumb::backend::cuda {

/// One of NVIDIA's libraries, loaded at run time and never unloaded.
class SharedLibrary {
 public:
  /// Takes the first of `files` that is already in the process, else the first on the loader's
  /// path, in CUDA's usual folders or in PyPI's nvidia packages. Throws DeviceError, ending in
  /// `advice`.
  SharedLibrary(std::string name, const std::vector<std::string>& files, const std::string& advice);

  const std::string& path() const { return path_; }

  /// Loads the file of this name from the library's own folder, if it is there. This is for parts
  /// that the library opens by name, which the loader would not otherwise find.
  void load_sibling(const std::string& file) const;

  /// Null if the library lacks it.
  void* find(const char* symbol) const;
  /// Throws DeviceError if the library lacks it.
  void* require(const char* symbol) const;

 private:
  std::string name_;
  std::string path_;
  void* handle_ = nullptr;
};

// NVIDIA's headers rename functions with macros (cuMemAlloc to cuMemAlloc_v2), so the name has to
// be expanded before it is quoted.
#define PLUMB_QUOTE(text) #text

/// In a struct that has a SharedLibrary `library`: a member that points to its function `name`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define PLUMB_IMPORT_AS(name, symbol) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.require(symbol))
#define PLUMB_IMPORT(name) PLUMB_IMPORT_AS(name, PLUMB_QUOTE(name))
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace plumb::backend::cuda
