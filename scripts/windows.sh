#!/usr/bin/env bash
# Runs smoke.py on Windows's Python, under wine: once on an empty compile cache, once on a warm one.
# It needs wine (Debian: wine wine64) and micromamba. The first run takes several minutes.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=${1:-$root/build/windows}
python=$work/python
mkdir -p "$work"

export WINEPREFIX=$work/prefix WINEDEBUG=-all
export WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase=n,b" # no installers; Microsoft's own C library
unset OPENBLAS_CORETYPE PYTHONPATH

if [ ! -e "$work/ready" ]; then
    winecfg -v win10
    micromamba create --yes --quiet --prefix "$python" --platform win-64 \
        --override-channels --channel conda-forge python=3.12
    # These two clash with Lib on a file system that minds case, and wine 8 cannot serve _wmi.
    rm -rf "$python/lib" "$python/bin" "$python/DLLs/_wmi.pyd"
    python3 -m venv "$work/tools"
    "$work/tools/bin/pip" install --quiet uv
    touch "$work/ready"
fi

"$work/tools/bin/uv" pip install --quiet --target "$python/Lib/site-packages" \
    --python "$work/tools/bin/python" --python-version 3.12 \
    --python-platform x86_64-pc-windows-msvc --reinstall-package statlin "$root"

WINEPATH="$(winepath --windows "$python");$(winepath --windows "$python/Library/bin")"
STATLIN_CACHE_DIR=$(winepath --windows "$work")\\cache
export WINEPATH STATLIN_CACHE_DIR
rm -rf "$work/cache"

smoke() { # Python under wine needs its standard streams to be pipes
    echo | wine "$python/python.exe" "$root/scripts/smoke.py" 2>&1 | tee /dev/stderr | tail -n 1
}
cold=$(smoke)
warm=$(smoke)
if [ "$cold" != "$warm" ]; then
    echo "cached code gave another result than freshly compiled code" >&2
    exit 1
fi
echo "passed"
