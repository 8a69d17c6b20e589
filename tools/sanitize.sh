#!/usr/bin/env bash
# `make sanitize`: builds a second copy of Proa in build/sanitize, and runs the core's tests on it.
# Arguments go to pytest, in place of the usual choice of tests.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$PWD/build/sanitize

[ -f "$folder/build.ninja" ] || cmake -S . -B "$folder" -G Ninja --log-level=WARNING \
  -DPROA_SANITIZE=ON -DPython_EXECUTABLE="$(command -v python)"
cmake --build "$folder"
rm -rf "$folder/site"
mkdir "$folder/site"
tar -C src -c --exclude='_C.*.so' --exclude=_libs proa | tar -C "$folder/site" -x
cmake --install "$folder" --prefix "$folder/site" >/dev/null

# TSan cannot cope with the widest randomisation of addresses that recent kernels use.
fixed_addresses=(setarch "$(uname -m)" -R)
"${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()
TSAN_OPTIONS=halt_on_error=1 "${fixed_addresses[@]}" "$folder/pool_races"
echo "the pool has no races"

[ $# -gt 0 ] || set -- -n auto tests/autograd tests/runtime tests/lazy tests/ops \
  tests/test_kernels.py tests/test_row_kernels.py tests/test_convolution.py \
  tests/endurance/test_sizes.py -k 'not (test_table and (decomposed or symbolic or jit))'

# Python is not built with ASan, so that is loaded first, with the C++ library whose exceptions it
# follows. Python's own allocator would hide errors in tensors and nodes, and Python leaks at exit.
compiler=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' "$folder/CMakeCache.txt")
libraries="$("$compiler" -print-file-name=libasan.so) $("$compiler" -print-file-name=libstdc++.so)"
rm -f "$folder"/report.*
status=0
LD_PRELOAD=$libraries PYTHONMALLOC=malloc PYTHONPATH=$folder/site \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=8:log_path=$folder/report \
  UBSAN_OPTIONS=print_stacktrace=1:log_path=$folder/report \
  python -m pytest "$@" || status=$?

# A report counts even if it came from a child process that a test expected to fail.
for report in "$folder"/report.*; do
  if grep -qsE 'ERROR: |runtime error: ' "$report"; then
    cat "$report"
    status=1
  fi
done
exit $status
