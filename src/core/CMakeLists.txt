find_package(OpenSSL REQUIRED COMPONENTS Crypto)

impasto_module(core PUBLIC fmt::fmt nlohmann_json::nlohmann_json PRIVATE OpenSSL::Crypto)
# GCC vectorizes these loops only at -O3.
set_source_files_properties(bitmask.cpp dtype.cpp weight_format.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
# Decoding must round as the CPU's kernels do, also on Arm, where compilers fuse a product and a sum unasked.
set_property(SOURCE weight_format.cpp APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)
