plumb_layer(quantize HOT USES runtime reference report)
