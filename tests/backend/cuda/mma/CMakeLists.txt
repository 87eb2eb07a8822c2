if(PLUMB_HAS_CUDA)
  plumb_test(mma USES cuda LINKS ${CMAKE_DL_LIBS})
  set(emulator ${PROJECT_SOURCE_DIR}/tests/backend/codegen)
  target_sources(mma_test PRIVATE ../workbench.cpp ../hopper/cases.cpp ../hopper/rig.cpp
                                  ${emulator}/emulator.cpp ${emulator}/threads.cpp)
  target_include_directories(mma_test SYSTEM PRIVATE ${PLUMB_CUDA_INCLUDES})
  target_compile_definitions(mma_test PRIVATE HOST_COMPILER="${CMAKE_CXX_COMPILER}"
                                              SHIM_FOLDER="${emulator}/shim")
  # The expected values take some billions of operations.
  set_source_files_properties(../hopper/cases.cpp ../hopper/rig.cpp PROPERTIES COMPILE_OPTIONS -O1)
endif()
