find_library(XXHASH_LIBRARY xxhash REQUIRED)

plumb_layer(runtime RECURSE USES backend import reference
  LINKS nlohmann_json::nlohmann_json Threads::Threads ${XXHASH_LIBRARY} ${CMAKE_DL_LIBS})
set_source_files_properties(engine/version.cpp PROPERTIES
  COMPILE_DEFINITIONS PLUMB_VERSION="${PROJECT_VERSION}")
