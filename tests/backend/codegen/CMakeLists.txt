if(PLUMB_HAS_CUDA)
  plumb_test(codegen USES cuda cpu LINKS ${CMAKE_DL_LIBS})
  target_compile_definitions(codegen_test PRIVATE HOST_COMPILER="${CMAKE_CXX_COMPILER}"
                                                  SHIM_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/shim")
endif()
