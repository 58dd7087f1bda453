#!/bin/sh
# Cross-compiles the CPU library for Arm, and runs its tests in an Arm Python under QEMU.
# Needs Debian and scripts/get_compat_tools.sh. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."

home="${COMPAT_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/autograd-lens-compat}/arm"

if [ ! -e "$home/installed" ]; then
    # Debian's Arm Python, unpacked into a folder. The system's own packages stay as they are.
    mkdir -p "$home/apt/lists/partial" "$home/apt/archives/partial"
    : > "$home/apt/status"
    for action in update "install --download-only --no-install-recommends python3 libstdc++6"; do
        # shellcheck disable=SC2086
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root \
            -o Dir::State="$home/apt" -o Dir::State::status="$home/apt/status" \
            -o Dir::Cache="$home/apt" $action
    done
    for package in "$home"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$home/root"; done
    version="$(basename "$(readlink "$home/root/usr/bin/python3")" | tr -d 'a-z')"
    install="python -m pip install --quiet --upgrade --target $home/packages --only-binary :all:"
    install="$install --platform manylinux_2_28_aarch64 --python-version $version"
    # pip would choose torch's dependencies for this machine. 2.9.1 is a CPU build on Arm.
    $install --no-deps torch==2.9.1
    $install filelock fsspec jinja2 networkx numpy pillow pytest sympy typing-extensions
    touch "$home/installed"
fi

CXX=aarch64-linux-gnu-g++ python -I autograd_lens/ops/compiler.py "$home"
LENS_TEST_BUILDS="$home" PYTHONPATH="$home/packages" OMP_NUM_THREADS=1 \
    qemu-aarch64 -cpu cortex-a72 -L "$home/root" "$home/root/usr/bin/python3" -m pytest -q \
    -p no:cacheprovider --confcutdir=tests/ops -k baseline "$@" \
    tests/ops/test_summarize.py tests/ops/test_interpolate.py tests/ops/test_grid_sample_field.py
