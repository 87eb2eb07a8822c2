if(PLUMB_HAS_CUDA)
  plumb_test(hopper USES cuda)
  target_sources(hopper_test PRIVATE ../workbench.cpp)
endif()
