plumb_test(accuracy USES accuracy)
