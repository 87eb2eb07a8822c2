if(PLUMB_HAS_CUDA)
  plumb_test(hopper USES cuda)
  target_sources(hopper_test PRIVATE ../workbench.cpp)
  # The expected values take some billions of operations.
  set_source_files_properties(cases.cpp run_test.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()
