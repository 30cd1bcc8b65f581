impasto_module(core PUBLIC fmt::fmt nlohmann_json::nlohmann_json)
# GCC vectorizes these loops only at -O3.
set_source_files_properties(bitmask.cpp dtype.cpp weight_format.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
