#!/bin/sh
# Makes sure that `make compat` has Firefox, an Arm cross-compiler and QEMU.
set -eu

missing=""
command -v firefox-esr > /dev/null || command -v firefox > /dev/null || missing="firefox-esr"
command -v aarch64-linux-gnu-g++ > /dev/null || missing="$missing g++-aarch64-linux-gnu"
command -v qemu-aarch64 > /dev/null || missing="$missing qemu-user"
[ -n "$missing" ] || exit 0

if [ "$(id -u)" != 0 ] || ! grep -qx ID=debian /etc/os-release 2> /dev/null; then
    echo "Install these Debian packages, or their like: $missing" >&2
    exit 1
fi
apt-get update -qq
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing > /dev/null
