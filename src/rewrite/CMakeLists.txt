plumb_layer(rewrite RECURSE USES ir)
