plumb_layer(accuracy RECURSE USES runtime io network quantize reference report)

file(READ report/page.html page)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"page(@page@)page\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page.html)
target_include_directories(plumb_accuracy PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
