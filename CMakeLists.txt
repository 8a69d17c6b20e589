cmake_minimum_required(VERSION 3.20)
project(proa LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)
include(cmake/OpenBLAS.cmake)

# The generator rewrites only the files that changed, and the stamp says that it has run.
# The globs pass over rules/_generated, whose arrival would otherwise configure the build again.
file(GLOB rule_files CONFIGURE_DEPENDS src/proa/rules/*.py src/proa/rules/ops/*.yaml)
file(GLOB_RECURSE generator_files CONFIGURE_DEPENDS src/proa/rules/[a-z]*/*.py)
set(generated ops.h ops.cc entries.cc kernels.h kernel_calls.cc scalar_maths.h loops.h
              loops_0.cc loops_1.cc loops_2.cc loops_3.cc)
list(TRANSFORM generated PREPEND "${CMAKE_BINARY_DIR}/generated/")
add_custom_command(
  OUTPUT rules.stamp
  BYPRODUCTS ${generated}
  COMMAND Python::Interpreter "${CMAKE_SOURCE_DIR}/tools/generate.py" "${CMAKE_BINARY_DIR}"
  COMMAND "${CMAKE_COMMAND}" -E touch rules.stamp
  DEPENDS ${rule_files} ${generator_files} tools/generate.py
  COMMENT "Generating from the rules")
add_custom_target(rules DEPENDS rules.stamp)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.cc)
Python_add_library(_C MODULE WITH_SOABI ${sources} ${generated})
add_dependencies(_C rules)
target_include_directories(_C PRIVATE csrc "${CMAKE_BINARY_DIR}")
target_link_libraries(_C PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(csrc/kernels/blas.cc PROPERTIES
  COMPILE_DEFINITIONS PROA_OPENBLAS_NAME="${PROA_OPENBLAS_NAME}")
# None of these flags changes a value. Without contraction, C++ and generated code agree to the bit.
target_compile_options(_C PRIVATE -Wall -Wno-invalid-offsetof -Wno-psabi
  -ffp-contract=off -fno-math-errno -fno-trapping-math -fwrapv)

# Parsing the standard library again for each file would be a quarter of the build.
target_precompile_headers(_C PRIVATE <algorithm> <array> <atomic> <cmath> <cstring> <functional>
  <memory> <mutex> <numeric> <optional> <span> <sstream> <string> <unordered_map> <variant> <vector>)

# Products have no generated twin to agree with, and fusing is half of their speed.
set_source_files_properties(csrc/kernels/panels/product.cc csrc/kernels/convolution/winograd.cc
  PROPERTIES COMPILE_OPTIONS -ffp-contract=fast SKIP_PRECOMPILE_HEADERS ON)

# Glue gains nothing from -O3 but compile time.
file(GLOB_RECURSE glue csrc/python/*.cc csrc/autograd/*.cc csrc/lazy/*.cc)
set_source_files_properties(${glue} "${CMAKE_BINARY_DIR}/generated/ops.cc" PROPERTIES
  COMPILE_OPTIONS -O2)
set_source_files_properties("${CMAKE_BINARY_DIR}/generated/entries.cc"
  "${CMAKE_BINARY_DIR}/generated/kernel_calls.cc" PROPERTIES COMPILE_OPTIONS -O1)

if(PROA_SANITIZE)
  include(cmake/Sanitize.cmake)
endif()

install(TARGETS _C DESTINATION proa)
install(DIRECTORY "${CMAKE_BINARY_DIR}/python/proa" DESTINATION .)
