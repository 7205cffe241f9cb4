# Sourced by the other scripts. Makes `python3` one that can import the given modules: the active one if it
# already can, and otherwise that of .venv, which is made and filled as needed.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

use_python_with() {
  local extras=$1 modules="${*:2}"
  local probe='import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))'
  python3 -c "$probe" $modules && return
  [ -x .venv/bin/python3 ] || python3 -m venv .venv
  export PATH="$PWD/.venv/bin:$PATH"
  python3 -c "$probe" $modules && return
  if nvidia-smi >/dev/null 2>&1; then extras=$extras,nvcc; fi
  python3 -m pip install --editable ".[$extras]"
}
