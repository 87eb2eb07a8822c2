plumb_test(runtime USES runtime network)
