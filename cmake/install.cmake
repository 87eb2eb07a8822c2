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

set_target_properties(plumb_library PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(plumb PROPERTIES INSTALL_RPATH "$ORIGIN/${libraries}")

install(TARGETS plumb)
install(TARGETS plumb_library EXPORT plumb INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/plumb TYPE INCLUDE)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/plumb)
install(EXPORT plumb NAMESPACE plumb:: FILE plumb-config.cmake DESTINATION ${package})
write_basic_package_version_file(plumb-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/plumb-config-version.cmake DESTINATION ${package})
