plumb_test(plan USES plan)
