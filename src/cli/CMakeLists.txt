find_package(CLI11 REQUIRED)

# Not a layer: it links the shared library, and so can use the public API only.
set(exported ${PROJECT_BINARY_DIR}/layers/cli)
file(MAKE_DIRECTORY ${exported})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${exported}/cli SYMBOLIC)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(plumb ${sources})
plumb_compile_by_folder(plumb)
target_include_directories(plumb PRIVATE ${exported})
target_link_libraries(plumb PRIVATE plumb::plumb CLI11::CLI11 fmt::fmt)
# Optimising CLI11 would triple the time to compile it, for nothing that a user could notice.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
