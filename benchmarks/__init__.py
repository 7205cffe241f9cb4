"""Benchmarks of single ops (benchmarks.ops) and of whole models (benchmarks.models)."""
