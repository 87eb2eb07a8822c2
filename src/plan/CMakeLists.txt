plumb_layer(plan RECURSE USES rewrite)
