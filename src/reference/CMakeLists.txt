find_package(Eigen3 REQUIRED NO_MODULE)

plumb_layer(reference USES core model LINKS Eigen3::Eigen)
# Nearly all of the time goes to these; the rest is quicker to build without.
set_source_files_properties(gemm.cpp array.cpp rounding.cpp PROPERTIES
                            COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
