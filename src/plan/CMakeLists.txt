plumb_layer(plan USES rewrite)
