find_package(GTest REQUIRED)

file(GLOB_RECURSE suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  if(NOT folder STREQUAL CMAKE_CURRENT_SOURCE_DIR AND NOT folder MATCHES "/consumer$")
    add_subdirectory(${folder})
  endif()
endforeach()
