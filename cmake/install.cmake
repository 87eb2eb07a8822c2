# A wheel keeps the program and the library inside the Python package, and finds NVIDIA's libraries
# where their own wheels put them. Anything else gets the usual layout of a prefix.
if(SKBUILD)
  set_target_properties(plumb_library PROPERTIES
    INSTALL_RPATH "$ORIGIN/../../nvidia/cu13/lib;$ORIGIN/../../nvidia/cudnn/lib")
  set_target_properties(plumb PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
  set_target_properties(plumb_python PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS plumb plumb_library RUNTIME DESTINATION plumb/bin LIBRARY DESTINATION plumb/lib)
  install(TARGETS plumb_python LIBRARY DESTINATION plumb)
  install(DIRECTORY include/plumb DESTINATION plumb/include)
  return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The soname is that of the C API, which only grows. C++ symbols have a version of their own.
set_target_properties(plumb_library PROPERTIES VERSION 1.${PROJECT_VERSION} SOVERSION 1)
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(plumb PROPERTIES INSTALL_RPATH "$ORIGIN/${libraries}")

install(TARGETS plumb)
install(TARGETS plumb_library EXPORT plumb INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/plumb TYPE INCLUDE)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/plumb)
install(EXPORT plumb NAMESPACE plumb:: FILE plumb-config.cmake DESTINATION ${package})
# A program that was written for one release compiles against every later one.
write_basic_package_version_file(plumb-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/plumb-config-version.cmake DESTINATION ${package})

# With --component triton: the folder plumb/, for a Triton server's folder of backends. It holds
# every library that the backend needs, but for those that the server itself runs on.
if(NOT CMAKE_CROSSCOMPILING)
  set(backend DESTINATION plumb COMPONENT triton EXCLUDE_FROM_ALL)
  install(TARGETS triton_plumb plumb_library RUNTIME_DEPENDENCY_SET needed
    LIBRARY ${backend} NAMELINK_SKIP)
  install(RUNTIME_DEPENDENCY_SET needed
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|z|dl|pthread|gcc_s|stdc\\+\\+)\\.so"
    LIBRARY ${backend})
endif()
