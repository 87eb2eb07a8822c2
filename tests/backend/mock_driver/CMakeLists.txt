# build/tests/mock_driver/libcuda.so.1, for test_mock_driver.py.
if(PLUMB_HAS_CUDA)
  plumb_sources(sources OFF)
  add_library(mock_driver SHARED ${sources})
  target_include_directories(mock_driver SYSTEM PRIVATE ${PLUMB_CUDA_INCLUDES})
  if(PLUMB_SANITIZE)
    # trivial.cpp declares only the parameters that it uses.
    target_compile_options(mock_driver PRIVATE -fno-sanitize=function)
  endif()
  set_target_properties(mock_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
    CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mock_driver)
endif()
