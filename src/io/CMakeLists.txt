# libzip's own CMake package needs its command-line tools, which are packaged apart.
find_library(ZIP_LIBRARY zip REQUIRED)
plumb_layer(io HOT USES core model LINKS ${ZIP_LIBRARY} nlohmann_json::nlohmann_json)
