cmake_minimum_required(VERSION 3.22)
project(own_buffers LANGUAGES CXX)

find_package(plumb 0.1 REQUIRED)
add_executable(own_buffers own_buffers.cpp)
target_link_libraries(own_buffers PRIVATE plumb::plumb)

# Plumb needs no CUDA toolkit of its users. This program does, to allocate memory on a GPU itself.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  target_compile_definitions(own_buffers PRIVATE WITH_CUDA)
  target_link_libraries(own_buffers PRIVATE CUDA::cudart_static)
endif()
