# Not a layer: it links the shared library, and uses only its C API. The functions of Triton's that
# it calls stay undefined, and the server that loads it supplies them.
set(exported ${PROJECT_BINARY_DIR}/layers/triton)
file(MAKE_DIRECTORY ${exported})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${exported}/triton SYMBOLIC)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(triton_plumb MODULE ${sources})
plumb_compile_by_folder(triton_plumb)
target_include_directories(triton_plumb PRIVATE ${exported})
target_link_libraries(triton_plumb PRIVATE plumb::plumb fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
# nodelete: OpenMP's threads outlive the backend, so their code must stay loaded.
# disable-new-dtags: an RPATH, unlike a RUNPATH, also serves the libraries that libplumb needs.
target_link_options(triton_plumb PRIVATE LINKER:-z,nodelete LINKER:--disable-new-dtags
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(triton_plumb PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH "$ORIGIN")
