plumb_layer(c_api USES accuracy quantize)
