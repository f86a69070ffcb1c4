#!/usr/bin/env bash
# Builds the tutorial outside the checkout, from a .deb and from the git URL of this repository's
# last commit, and runs it. The package is unpacked, not installed. Programs stay in FOLDER.
# Usage: test_package.sh DEB [FOLDER]
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
work=${2:-$(mktemp -d)}
[[ -n ${2:-} ]] || trap 'rm -rf "$work"' EXIT
mkdir -p "$work"
dpkg-deb --extract "${1:?name the package}" "$work/root"
cp -r "$work/root/usr/share/doc/mgi/examples/tutorial" "$work"

# try NAME CMAKE_OPTION...
try() {
    cmake -S "$work/tutorial" -B "$work/$1" -G Ninja --log-level=WARNING "${@:2}" >&2
    cmake --build "$work/$1" >&2
    MGI_NETWORK_IFACES=lo timeout 60 "$work/root/usr/bin/mgi" run -n 2 -- "$work/$1/count_cpu"
    if [[ -x $work/$1/count_gpu ]] && nvidia-smi -L &>/dev/null; then
        MGI_NETWORK_IFACES=lo timeout 60 "$work/root/usr/bin/mgi" run -n 2 -- "$work/$1/count_gpu"
    else
        echo "skipped: running the CUDA program from the $1, which needs a toolkit and a GPU"
    fi
}

try package -DCMAKE_PREFIX_PATH="$work/root/usr"
try repository -DMGI_URL="file://$root" -DMGI_TAG="$(git -C "$root" rev-parse HEAD)"
