plumb_layer(cuda RECURSE USES plan LINKS ${CMAKE_DL_LIBS} Threads::Threads)
target_include_directories(plumb_cuda SYSTEM PRIVATE ${PLUMB_CUDA_INCLUDES})

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cuh)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_SOURCE_DIR} -DOUTPUT=${embedded}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${kernels} embed.cmake
  COMMENT "Embedding CUDA sources")
target_sources(plumb_cuda PRIVATE ${embedded})
