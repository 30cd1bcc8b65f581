impasto_module(core PUBLIC fmt::fmt nlohmann_json::nlohmann_json)
