# A project of a user's, which sees only the installed library. SOURCE is its program.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(plumb 0.1 REQUIRED)
add_executable(consumer ${SOURCE})
target_link_libraries(consumer PRIVATE plumb::plumb)

add_subdirectory(../../examples/cpp example)
