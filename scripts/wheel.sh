#!/usr/bin/env bash
# Builds the wheel in FOLDER/dist, for glibc 2.28 and later. A second run compiles only what changed.
# A distribution's own compiler and libraries would tie it to that distribution's glibc, so they
# come from conda-forge. The options go to `pip wheel`.
# Usage: wheel.sh FOLDER [OPTION...]
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
mkdir -p "${1:?name a folder}"
work=$(realpath "$1")

compilers=(gcc_impl_linux-64=12.4 gxx_impl_linux-64=12.4 sysroot_linux-64=2.28)
tools=(abi3audit==0.0.26 auditwheel==6.8.2 patchelf==0.19.3.0 scikit-build-core==1.2.1 wheel==0.48.0)
# Each is named, and nothing else is taken. This libxml2, which hwloc needs, does without the 35 MB
# of ICU. Of UCX only the headers are used, and they are the oldest that MGI supports.
libraries=(expat=2.8.5 jansson=2.15.0 libevent=2.1.12 libexpat=2.8.5 'libhwloc=2.15.0=default*'
    libiconv=1.18 libxml2-16=2.15.4=hbdfff7e_1 libzlib=1.3.2 openssl=3.6.5 ucx=1.13.1
    xxhash=0.8.3)
# OpenSSL reads its settings under the prefix, so that must be a path that only root can make.
prefix=/opt/mgi
sysroot=$work/libraries

if ! command -v micromamba >/dev/null; then
    echo "wheel.sh: install micromamba (https://mamba.readthedocs.io), which fetches the wheel's" \
        "compiler and libraries. \`pip wheel .\` needs none, and builds for this machine alone." >&2
    exit 1
fi

# create FOLDER ARGUMENT...
create() {
    [[ $(cat "$1/made-from" 2>/dev/null) == "${*:2}" ]] && return
    rm -rf "$1" "$work/cmake"
    micromamba create --quiet --yes --override-channels -c conda-forge -p "$@"
    echo "${*:2}" >"$1/made-from"
}

create "$work/compilers" "${compilers[@]}"
create "$work/python" python=3.10 pip
create "$sysroot$prefix" --no-deps --relocate-prefix "$prefix" "${libraries[@]}"
sed -i /^Requires.private/d "$sysroot$prefix"/lib/pkgconfig/*.pc
# MGI uses glibc's iconv, whose header this would hide.
rm -f "$sysroot$prefix/include/iconv.h"
export PATH=$work/python/bin:$PATH PYTHONNOUSERSITE=1
pip install --quiet --disable-pip-version-check --root-user-action ignore "${tools[@]}"
# auditwheel takes libexpat.so.1 to be on every system, but small container images lack it.
expat=$(realpath "$sysroot$prefix/lib/libexpat.so")
if [[ $(patchelf --print-soname "$expat") == libexpat.so.1 ]]; then
    patchelf --set-soname "${expat##*/}" --output "$work/expat" "$expat"
    mv "$work/expat" "$expat"
fi

rm -rf "$work"/{plain,repaired,dist}
gnu=$work/compilers/bin/x86_64-conda-linux-gnu
env -u CFLAGS -u CXXFLAGS -u LDFLAGS -u PKG_CONFIG_PATH \
    CC="$gnu-gcc" CXX="$gnu-g++" CUDAHOSTCXX="$gnu-g++" MGI_ALL_GPUS=ON MGI_UCX=ON \
    MGI_CUDA="${MGI_CUDA:-ON}" \
    PKG_CONFIG_LIBDIR="$sysroot$prefix/lib/pkgconfig" PKG_CONFIG_SYSROOT_DIR="$sysroot" \
    pip wheel --verbose --no-build-isolation --no-deps --disable-pip-version-check \
    --wheel-dir "$work/plain" -C build-dir="$work/cmake" \
    -C cmake.define.PKG_CONFIG_USE_CMAKE_PREFIX_PATH=OFF -C cmake.define.CUDAToolkit_rt_LIBRARY=rt \
    "${@:2}" "$root"
auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --strip \
    --ldpaths "$sysroot$prefix/lib" --wheel-dir "$work/repaired" "$work"/plain/*.whl
python "$root/scripts/bundle.py" "$work"/repaired/*.whl "$sysroot$prefix" "$work/dist"
abi3audit --strict --summary "$work"/dist/*.whl
