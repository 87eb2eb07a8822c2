plumb_test(quantize USES quantize network)
