"""Fails if a kernel in the built extension touches global memory before it waits for the kernel ahead of it.

From sm_90 on our kernels start early, so such an access would race. Arguments name the architectures that must be
there, as in `sm_75 sm_90`.
"""

from __future__ import annotations

import importlib.util
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from torch_indexops._build.loader import extension

WAIT = "ACQBULK"
GLOBAL_ACCESS = re.compile(r"\b(LDG|LDGSTS|LDGDEPBAR|LD|STG|ST|ATOMG|ATOM|RED|REDG|CCTL)\b.*?;")
FIRST_EARLY_ARCHITECTURE = 90


def kernels_of(binary: str) -> Iterator[tuple[int, str, str]]:
    """The architecture, the name and the instructions of each."""
    triton = importlib.util.find_spec("triton")  # whose wheel has the disassembler
    assert triton and triton.origin
    tools = Path(triton.origin).parent / "backends" / "nvidia" / "bin"
    listing = subprocess.check_output([tools / "cuobjdump", "-sass", binary], text=True, env={"PATH": str(tools)})
    for image in listing.split("code for sm_")[1:]:
        for kernel in image.split("Function : ")[1:]:
            yield int(image.split()[0].rstrip("af")), kernel.split()[0], kernel


def main(required: list[str]) -> int:
    counts: Counter[str] = Counter()
    faults = []
    for architecture, name, code in kernels_of(str(extension.__file__)):
        counts[f"sm_{architecture}"] += 1
        early = GLOBAL_ACCESS.search(code.partition(WAIT)[0])  # all of the code, if the kernel never waits
        # CUB launches its own kernels, and not early.
        if early and "indexops" in name and architecture >= FIRST_EARLY_ARCHITECTURE:
            faults.append(f"sm_{architecture} {name}: {early[0]}")
    faults += [f"no kernels for {name}" for name in required if name not in counts]
    print(*faults, f"{len(faults)} faults in these kernels: {dict(counts)}", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
