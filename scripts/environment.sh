# Sourced by the other scripts. Makes `python3` one that can import the given modules and build the extension: the active one if it
# already can, and otherwise that of .venv, which is made and filled as needed.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

use_python_with() {
  local extras=$1 modules="${*:2}"
  local probe='
import importlib.util, runpy, sys
assert all(map(importlib.util.find_spec, sys.argv[1:]))
import torch
assert torch.__version__ >= "2.11"
sys.argv[1:] = ["toolkit"]
runpy.run_path("torch_indexops/_build/standalone.py", run_name="__main__")'
  python3 -c "$probe" $modules 2>/dev/null && return
  [ -x .venv/bin/python3 ] || python3 -m venv .venv
  export PATH="$PWD/.venv/bin:$PATH"
  python3 -c "$probe" $modules 2>/dev/null && return
  if nvidia-smi >/dev/null 2>&1; then extras=$extras,nvcc; fi
  python3 -m pip install --editable ".[$extras]"
}
