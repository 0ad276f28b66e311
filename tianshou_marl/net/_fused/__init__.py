"""The fused CPU path. Importing any module of this package loads numba; docs/speed.md explains the design."""
