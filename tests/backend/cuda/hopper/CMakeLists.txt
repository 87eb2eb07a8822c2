if(PLUMB_HAS_CUDA)
  plumb_test(hopper USES cuda)
  target_sources(hopper_test PRIVATE ../workbench.cpp)
  target_include_directories(hopper_test SYSTEM PRIVATE ${PLUMB_CUDA_INCLUDES})
  # The expected values take some billions of operations.
  set_source_files_properties(cases.cpp rig.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()
