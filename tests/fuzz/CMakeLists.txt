# The runtime's parsers are compiled in directly, so that fuzzing does not build the compiler.
set(parsers files/cache files/cache_pruning files/engine_file files/options files/sections
            engine/version)
list(TRANSFORM parsers REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/runtime/\\0.cpp")
file(GLOB targets CONFIGURE_DEPENDS *_fuzz.cpp)

if(NOT PLUMB_FUZZ)
  # Only compiled, so that they keep up with the code that they call.
  add_library(fuzz_targets OBJECT ${targets})
  target_link_libraries(fuzz_targets PRIVATE plumb_io plumb_runtime)
  target_include_directories(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(fuzz_targets PRIVATE -O0)
  return()
endif()

add_library(fuzzed_parsers STATIC ${parsers})
target_include_directories(fuzzed_parsers PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fuzzed_parsers PUBLIC plumb_io nlohmann_json::nlohmann_json ${XXHASH_LIBRARY})
target_compile_definitions(fuzzed_parsers PRIVATE PLUMB_VERSION="${PROJECT_VERSION}")
add_custom_target(fuzzers)
foreach(source ${targets})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE fuzzed_parsers)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
endforeach()
