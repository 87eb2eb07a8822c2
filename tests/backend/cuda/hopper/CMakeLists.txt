if(PLUMB_HAS_CUDA)
  plumb_test(hopper USES cuda)
endif()
