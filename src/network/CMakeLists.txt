plumb_layer(network USES core model import)
