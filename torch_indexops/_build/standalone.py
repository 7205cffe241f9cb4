"""The way into the build for those who must not import the package, because that would start one.

    standalone.py compile DIRECTORY CONFIG   for the first import
    standalone.py cmake DIRECTORY            prints the settings for CMake
    standalone.py toolkit                    fails unless this machine has the CUDA compiler that it needs
    standalone.py architectures              prints those of a prebuilt wheel

After ``runpy.run_path`` on this file, the modules of ``torch_indexops._build`` can be imported as well.
"""

import json
import sys
from pathlib import Path
from types import ModuleType


def _skip_package_initialisation() -> None:
    package = ModuleType("torch_indexops")
    package.__path__ = [str(Path(__file__).resolve().parent.parent)]
    sys.modules.setdefault("torch_indexops", package)


def _main(command: str, *arguments: str) -> None:
    from torch_indexops._build import architectures, compiler, config, toolkit

    if command == "compile":
        compiler.compile_extension(config.BuildConfig(**json.loads(arguments[1])), Path(arguments[0]))
    elif command == "cmake":
        compiler.print_cmake_settings(config.BuildConfig.for_this_machine(), Path(arguments[0]))
    elif command == "toolkit":
        if wanted := architectures.for_this_machine():
            toolkit.find_toolkit(wanted)
    elif command == "architectures":
        print(";".join(architectures.all_common()))
    else:
        raise SystemExit(__doc__)


_skip_package_initialisation()
if __name__ == "__main__":
    sys.path = [path for path in sys.path if path != str(Path(__file__).resolve().parent)]  # not top-level modules
    _main(*sys.argv[1:])
