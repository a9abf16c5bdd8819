#!/usr/bin/env bash
# Run Python for Windows under Wine, in a venv of its own, with these arguments. The first call sets that up in
# build/windows. Needs Debian and micromamba.
set -euo pipefail
home="$(cd "$(dirname "$0")/.." && pwd)/build/windows"

export WINEPREFIX="$home/prefix" WINEDEBUG=-all
# Take Microsoft's C library, which comes with Python, and let no crash wait for a debugger.
export WINEDLLOVERRIDES="ucrtbase=n,b;winedbg.exe=d"
export KMP_AFFINITY=disabled  # Wine cannot tell torch's OpenMP how the processors are laid out.

if ! command -v wine > /dev/null || ! command -v x86_64-w64-mingw32-ld > /dev/null; then
    as_root=$([[ $EUID = 0 ]] || echo sudo)
    $as_root apt-get update --quiet=2
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install --quiet=2 --yes --no-install-recommends \
        wine wine64 binutils-mingw-w64-x86-64 > /dev/null
fi

if [[ ! -e "$home/venv/Scripts/pip.exe" ]]; then
    rm -rf "$home"
    micromamba create --quiet --yes --prefix "$home/python" --platform win-64 --channel conda-forge python=3.11
    wine winecfg -v win10

    # Extensions that are written in Rust or Go need one function that Wine 8 has only under an older name.
    printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > "$home/random.def"
    x86_64-w64-mingw32-as /dev/null -o "$home/empty.o"
    x86_64-w64-mingw32-ld --shared -e 0 -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll" \
        "$home/empty.o" "$home/random.def"

    wine "$home/python/python.exe" -m venv "$home/venv" < /dev/null 2>&1 | cat
fi

# Python under Wine cannot start with every kind of standard stream, but it can with pipes.
wine "$home/venv/Scripts/python.exe" "$@" < /dev/null 2>&1 | cat
