if(PLUMB_HAS_CUDA)
  plumb_test(weight_only USES cuda LINKS ${CMAKE_DL_LIBS})
  set(emulator ${PROJECT_SOURCE_DIR}/tests/backend/codegen)
  target_sources(weight_only_test PRIVATE ../workbench.cpp ../hopper/cases.cpp ../hopper/rig.cpp
                                  ${emulator}/emulator.cpp ${emulator}/threads.cpp)
  target_include_directories(weight_only_test SYSTEM PRIVATE ${PLUMB_CUDA_INCLUDES})
  target_compile_definitions(weight_only_test PRIVATE HOST_COMPILER="${CMAKE_CXX_COMPILER}"
                                              SHIM_FOLDER="${emulator}/shim")
endif()
