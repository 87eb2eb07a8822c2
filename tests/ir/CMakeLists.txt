plumb_test(ir USES ir)
