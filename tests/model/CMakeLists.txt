plumb_test(model USES model)
