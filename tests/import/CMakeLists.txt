plumb_test(import USES import)
target_compile_definitions(import_test PRIVATE OPERATORS_PAGE="${PROJECT_SOURCE_DIR}/docs/operators.md")
