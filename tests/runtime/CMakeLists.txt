plumb_test(runtime RECURSE USES runtime network)
