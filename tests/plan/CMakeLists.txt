plumb_test(plan RECURSE USES plan)
