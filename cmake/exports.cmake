# cmake -DOUTPUT=FILE -P exports.cmake: writes exports.map with its CXX_INTERFACE filled in.
#
# That is a digest of the public headers, less their comments and spacing. So it changes with the
# layout of any C++ type, and nobody has to remember to change it.
file(GLOB headers ${CMAKE_CURRENT_LIST_DIR}/../include/plumb/*.h)
list(FILTER headers EXCLUDE REGEX "/c_api.h$")
foreach(header ${headers})
  file(READ ${header} text)
  string(REGEX REPLACE "//[^\n]*|[ \r\n]" "" text "${text}")
  string(APPEND declarations "${text}")
endforeach()
string(SHA256 digest "${declarations}")
string(SUBSTRING ${digest} 0 8 CXX_INTERFACE)
configure_file(${CMAKE_CURRENT_LIST_DIR}/exports.map ${OUTPUT} @ONLY)
