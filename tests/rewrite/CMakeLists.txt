plumb_test(rewrite USES rewrite)
target_compile_definitions(rewrite_test PRIVATE REWRITES_PAGE="${PROJECT_SOURCE_DIR}/docs/rewrites.md")
