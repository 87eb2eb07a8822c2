plumb_layer(import RECURSE USES core model ir)
