plumb_layer(report USES core LINKS nlohmann_json::nlohmann_json)
