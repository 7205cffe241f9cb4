"""The measurements in docs/performance.md, which gives the command for each."""
