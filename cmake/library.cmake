# libplumb, as the target plumb::plumb: every layer, exporting only the public API.
get_property(layers GLOBAL PROPERTY PLUMB_LAYERS)

add_library(plumb_library SHARED ${PROJECT_SOURCE_DIR}/src/library.cpp)
add_library(plumb::plumb ALIAS plumb_library)

list(TRANSFORM layers REPLACE "(.+)" "$<TARGET_FILE:\\1>" OUTPUT_VARIABLE archives)
set(exports ${PROJECT_BINARY_DIR}/exports.map)
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/plumb/*.h)
add_custom_command(OUTPUT ${exports}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${exports} -P ${CMAKE_CURRENT_LIST_DIR}/exports.cmake
  DEPENDS ${headers} ${CMAKE_CURRENT_LIST_DIR}/exports.cmake ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_sources(plumb_library PRIVATE ${exports})
target_link_options(plumb_library PRIVATE
  LINKER:--whole-archive ${archives} LINKER:--no-whole-archive LINKER:--version-script=${exports}
  LINKER:--wrap=__cxa_atexit LINKER:-z,nodelete)
target_link_libraries(plumb_library PRIVATE ${layers})
target_include_directories(plumb_library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(plumb_library INTERFACE cxx_std_20)
set_target_properties(plumb_library PROPERTIES
  OUTPUT_NAME plumb EXPORT_NAME plumb LINK_DEPENDS ${exports})
