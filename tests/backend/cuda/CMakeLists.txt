if(PLUMB_HAS_CUDA)
  plumb_test(cuda USES cuda)
  target_include_directories(cuda_test SYSTEM PRIVATE ${PLUMB_CUDA_INCLUDES})
endif()
