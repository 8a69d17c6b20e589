# Builds the core for `make sanitize`: under ASan and UBSan, with assertions, and any report fatal.
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
# These checks find little that ASan does not, and add code to every access.
set(sanitizers ${sanitizers} -fno-sanitize=null,object-size,pointer-overflow,vptr)
target_compile_definitions(_C PRIVATE PROA_SANITIZE _GLIBCXX_ASSERTIONS)
target_compile_options(_C PRIVATE ${sanitizers} -O1 -g1 -fno-omit-frame-pointer -w)
target_link_options(_C PRIVATE ${sanitizers})

# Only the kernels that the tests spend their time in are worth optimising.
get_target_property(unoptimised _C SOURCES)
list(FILTER unoptimised EXCLUDE REGEX "/csrc/kernels/(convolution/|.*gemm|copy|fold|panels/interleave)")
set_source_files_properties(${unoptimised} PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

add_executable(pool_races tests/endurance/pool_races.cc csrc/core/allocator.cc csrc/core/cpus.cc
  csrc/core/error.cc csrc/core/interrupt.cc csrc/core/pool.cc)
target_include_directories(pool_races PRIVATE csrc)
target_compile_options(pool_races PRIVATE -fsanitize=thread -g)
target_link_options(pool_races PRIVATE -fsanitize=thread)
target_link_libraries(pool_races PRIVATE Threads::Threads)
