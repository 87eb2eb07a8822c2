find_package(hwy REQUIRED)

plumb_layer(cpu HOT RECURSE USES plan LINKS hwy::hwy)

# Every target is compiled separately, and those left out add nothing to float arithmetic.
target_compile_definitions(plumb_cpu PRIVATE
  "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSE4|HWY_NEON|HWY_EMU128|HWY_SCALAR)")
# Highway includes each of these again for every target.
set_source_files_properties(simd/butterflies.cpp simd/code_maps.cpp simd/code_products.cpp
  simd/maps.cpp simd/products.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
