plumb_layer(ir HOT USES core)
