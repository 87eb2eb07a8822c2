plumb_layer(accuracy USES runtime reference report)

file(READ page.html page)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"page(@page@)page\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.html)
target_include_directories(plumb_accuracy PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
