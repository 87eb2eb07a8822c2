plumb_layer(cuda USES plan)
