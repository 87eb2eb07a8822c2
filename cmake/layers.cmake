# Sets `variable` to the sources of the current folder, and to those below it too if `recurse`.
function(plumb_sources variable recurse)
  if(recurse)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  else()
    file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  endif()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Compiles each folder of the target as one translation unit, so that the standard library's templates
# are instantiated once for it. A name in an unnamed namespace must thus be unique in its folder.
function(plumb_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    if(NOT PLUMB_APART OR NOT source MATCHES "${PLUMB_APART}")
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# plumb_layer(NAME [HOT] [RECURSE] [USES layer...] [LINKS library...])
#
# Makes the static library plumb_NAME from the sources of the current folder. Its headers are
# reachable, as "folder/header.h", only through a link that the target alone exports, so including
# a layer that USES does not lead to fails the build.
function(plumb_layer name)
  cmake_parse_arguments(ARG "HOT;RECURSE" "" "USES;LINKS" ${ARGN})
  plumb_sources(sources ${ARG_RECURSE})
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  string(REGEX REPLACE "/.*" "" folder ${folder})
  set(exported ${PROJECT_BINARY_DIR}/layers/${folder})
  file(MAKE_DIRECTORY ${exported})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${folder} ${exported}/${folder} SYMBOLIC)

  add_library(plumb_${name} STATIC ${sources})
  plumb_compile_by_folder(plumb_${name})
  target_include_directories(plumb_${name} PUBLIC ${exported} ${PROJECT_SOURCE_DIR}/include)
  list(TRANSFORM ARG_USES PREPEND plumb_)
  target_link_libraries(plumb_${name} PUBLIC ${ARG_USES} fmt::fmt PRIVATE ${ARG_LINKS})
  if(ARG_HOT)
    target_compile_options(plumb_${name} PRIVATE $<$<CONFIG:Release>:-O2 -ftree-vectorize>)
  endif()
  set_property(GLOBAL APPEND PROPERTY PLUMB_LAYERS plumb_${name})
endfunction()

# plumb_test(NAME [RECURSE] USES layer...): the GoogleTest program NAME_test, from the current folder.
function(plumb_test name)
  cmake_parse_arguments(ARG "RECURSE" "" "USES;LINKS" ${ARGN})
  plumb_sources(sources ${ARG_RECURSE})
  add_executable(${name}_test ${sources})
  plumb_compile_by_folder(${name}_test)
  list(TRANSFORM ARG_USES PREPEND plumb_)
  target_link_libraries(${name}_test PRIVATE ${ARG_USES} ${ARG_LINKS} GTest::gtest_main)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${name}_test PRIVATE -O0)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()
