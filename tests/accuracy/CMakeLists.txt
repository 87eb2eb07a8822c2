plumb_test(accuracy RECURSE USES accuracy)
