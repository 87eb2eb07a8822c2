plumb_layer(core HOT LINKS OpenMP::OpenMP_CXX)
