# shellcheck shell=bash disable=SC2034
# What ./dev needs on a machine, and how it gets there.

build_packages=(gcc g++ ccache cmake ninja-build pkgconf libevent-dev libexpat1-dev libhwloc-dev
    libjansson-dev libssl-dev libucx-dev libxxhash-dev)
test_packages=(ethtool git graphviz iproute2 libcmocka-dev libibverbs-dev mpich openmpi-bin python3 python3-dev
    python3-venv spin)
bench_packages=(libopenmpi-dev openmpi-bin time)
package_packages=(dpkg-dev file git)
wheel_packages=(binutils cmake ninja-build pkgconf)
wheel_test_packages=(git python3-dev python3-venv util-linux)
arm_packages=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross mount qemu-user util-linux)
arm_libraries=(libc6-dev libcmocka-dev libevent-dev libexpat1-dev libhwloc-dev libjansson-dev
    libssl-dev libucx-dev libxxhash-dev)
rdma_packages=(busybox-static ibverbs-providers qemu-system-x86 util-linux)
fuzz_packages=(clang libclang-rt-dev python3)
lint_packages=(clang-format clang-tidy shellcheck python3-venv)

venv=build/venv

install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "dev: this is not Debian or Ubuntu; it needs the equivalents of: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "dev: as root, run: apt-get install ${missing[*]}" >&2
            return 1
        fi
        as_root=(sudo)
    fi
    echo "dev: installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_python_tools() {
    cmp -s scripts/requirements.txt "$venv/requirements.txt" && return
    echo "dev: installing $(xargs <scripts/requirements.txt) in $venv" >&2
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check -r scripts/requirements.txt >&2
    cp scripts/requirements.txt "$venv/"
}
