find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

plumb_layer(model USES core)
target_include_directories(plumb_model SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
