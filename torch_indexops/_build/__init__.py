"""Finds or compiles the extension."""

import sys

if sys.platform != "linux":
    raise ImportError(f"torch_indexops runs on Linux only, and this is {sys.platform}")
