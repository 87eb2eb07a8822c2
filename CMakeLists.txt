cmake_minimum_required(VERSION 3.22)
project(plumb VERSION 0.1.0 LANGUAGES CXX)

option(PLUMB_TESTS "Build the C++ tests" ${PROJECT_IS_TOP_LEVEL})
option(PLUMB_CUDA "Build the CUDA backend if CUDA's headers are found" ON)
option(PLUMB_PYTHON "Build the Python package if nanobind is found" ON)
option(PLUMB_FUZZ "Build the fuzz targets, under sanitizers; needs Clang" OFF)
option(PLUMB_WERROR "Treat warnings as errors" OFF)
set(PLUMB_APART "" CACHE STRING "A regular expression for sources to compile one by one, as while editing them")
set(PLUMB_SANITIZE "" CACHE STRING "Sanitizers to build under: address,undefined or thread; needs Clang")

include(cmake/toolchain.cmake)
include(cmake/layers.cmake)

find_package(fmt REQUIRED)
find_package(OpenMP REQUIRED)
find_package(Threads REQUIRED)
find_package(nlohmann_json REQUIRED)

# In dependency order: a layer may use only layers before it.
foreach(layer core report model io reference ir import network rewrite plan backend runtime quantize
    accuracy c_api)
  add_subdirectory(src/${layer})
endforeach()

include(cmake/library.cmake)
add_subdirectory(src/cli)
add_subdirectory(src/triton)
if(PLUMB_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/install.cmake)

if(PLUMB_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
