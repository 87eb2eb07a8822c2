# Writes OUTPUT, a C++ file that defines embedded_files() as every .cuh file under ROOT.
file(GLOB_RECURSE paths RELATIVE ${ROOT} ${ROOT}/*.cuh)
list(SORT paths)
set(entries "")
foreach(path ${paths})
  file(READ ${ROOT}/${path} text)
  string(APPEND entries "      {\"${path}\", R\"embedded(${text})embedded\"},\n")
endforeach()
string(SHA256 digest "${entries}")
string(SUBSTRING ${digest} 0 16 digest)

file(WRITE ${OUTPUT} "#include <initializer_list>

#include \"backend/cuda/embedded.h\"

namespace plumb::backend::cuda {

std::span<const EmbeddedFile> embedded_files() {
  static const std::initializer_list<EmbeddedFile> files = {
${entries}  };
  return files;
}

std::string_view embedded_digest() { return \"${digest}\"; }

}  // namespace plumb::backend::cuda
")
