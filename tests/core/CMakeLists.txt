plumb_test(core USES core)
