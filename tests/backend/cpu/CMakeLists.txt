find_package(hwy REQUIRED)
plumb_test(cpu USES cpu LINKS hwy::hwy)
