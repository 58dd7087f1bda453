#!/bin/sh
# Runs the Python tests on other releases of torch: scripts/compat.sh torch==2.9.1 torch
# What follows -- goes to pytest, and chooses the tests: scripts/compat.sh torch -- tests/hosts
# Each environment holds only its torch, and borrows every other package from .venv.
set -eu
cd "$(dirname "$0")/.."

home="${COMPAT_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/autograd-lens-compat}"
packages="import sysconfig; print(sysconfig.get_path('purelib'))"
status=0

requirements=""
while [ $# -gt 0 ] && [ "$1" != -- ]; do
    requirements="$requirements $1"
    shift
done
if [ $# -gt 0 ]; then shift; else set -- --ignore=tests/browser --ignore=tests/install; fi

for requirement in $requirements; do
    venv="$home/$(echo "$requirement" | tr -d '=<>')"
    [ -x "$venv/bin/python" ] || .venv/bin/python -m venv "$venv"
    borrowed="$("$venv/bin/python" -c "$packages")/development.pth"
    rm -f "$borrowed"
    "$venv/bin/python" -m pip install --quiet --no-compile --upgrade "$requirement"
    echo "import site; site.addsitedir('$(.venv/bin/python -c "$packages")')" > "$borrowed"
    "$venv/bin/python" -c "import torch; print('Testing on torch', torch.__version__)"
    JUPYTER_PATH="$PWD/.venv/share/jupyter" JUPYTERLAB_DIR="$PWD/.venv/share/jupyter/lab" \
        JUPYTER_CONFIG_PATH="$PWD/.venv/etc/jupyter" \
        OMP_NUM_THREADS=1 PATH="$venv/bin:$PATH" python -m pytest -q "$@" || status=1
done
exit $status
