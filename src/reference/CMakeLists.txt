find_package(Eigen3 REQUIRED NO_MODULE)

plumb_layer(reference USES core model LINKS Eigen3::Eigen)
# Nearly all of the time goes to these; the rest is quicker to build without.
set_source_files_properties(gemm.cpp array.cpp rounding.cpp PROPERTIES
                            COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
set_source_files_properties(gemm_avx2.cpp PROPERTIES COMPILE_DEFINITIONS Eigen=EigenAvx2)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(gemm_avx2.cpp PROPERTIES COMPILE_OPTIONS "-O2;-mavx2;-mfma")
endif()
