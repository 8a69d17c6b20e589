#!/usr/bin/env bash
# Cross-compiles Proa for aarch64 and runs it under QEMU, on Debian's ARM build of Python.
# It needs apt, g++-aarch64-linux-gnu and qemu-user, but not root: it writes only to build/aarch64.
# Arguments go to pytest, in place of the tests chosen below.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build/aarch64
root=$work/root
packages=$work/packages
python=$work/python

for tool in apt-get aarch64-linux-gnu-g++ qemu-aarch64; do
  command -v $tool >/dev/null || {
    echo "$tool is missing. On Debian or Ubuntu: apt install g++-aarch64-linux-gnu qemu-user" >&2
    exit 1
  }
done

unpack_python() {
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State="$work/apt" -o Dir::State::status=/dev/null -o Dir::Cache="$work/apt")
  mkdir -p "$work"/apt/{lists,archives}/partial
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for archive in "$work"/apt/archives/*.deb; do dpkg --extract "$archive" "$root"; done
  # With -0 this script is sys.executable, so child processes are emulated too. The default
  # processor has SME, on which OpenBLAS's sgemm is wrong under QEMU 7.2, with or without Proa.
  printf '#!/bin/bash\nPYTHONHOME=%q exec qemu-aarch64 -cpu neoverse-n1 -L %q -0 "$0" %q "$@"\n' \
    "$root/usr" "$root" "$root/usr/bin/python3" >"$python"
  chmod +x "$python"
}

if [ ! -e "$python" ]; then unpack_python; fi
version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')

[ -e "$packages" ] || python -m pip install --quiet --no-warn-conflicts --target "$packages" \
  --only-binary :all: --python-version "$version" \
  --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
  numpy llvmlite optree tqdm PyYAML scipy-openblas32 pytest hypothesis mpmath

python -m tests.ops.replay record "$work/results.pickle"

export PYTHONPATH=$work/src:$packages
cmake -S . -B "$work/build" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CROSSCOMPILING_EMULATOR=env \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter '$root/usr/include'" \
  -DPython_EXECUTABLE="$python" -DPython_INCLUDE_DIR="$root/usr/include/python$version"
cmake --build "$work/build"
rm -rf "$work/src"
git ls-files --cached --others --exclude-standard src | xargs cp --parents --target-directory "$work"
cmake --install "$work/build" --prefix "$work/src" >/dev/null

"$python" -m tests.ops.replay compare "$work/results.pickle"
[ $# -gt 0 ] || set -- tests/compiler/test_{scalars,fusion,tiles}.py
"$python" -m pytest "$@"
