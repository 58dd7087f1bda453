#!/bin/sh
# Makes sure that the browser tests have a Chromium: the one on PATH, else a new one.
set -eu

for name in chromium chromium-browser google-chrome; do
    if command -v "$name" > /dev/null; then exit 0; fi
done

# Debian's package brings the libraries that Chromium needs. Ubuntu's is only a stub for a snap.
if [ "$(id -u)" = 0 ] && grep -qx ID=debian /etc/os-release 2> /dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        chromium fonts-dejavu-core fonts-liberation > /dev/null
else
    python -m playwright install chromium
fi
