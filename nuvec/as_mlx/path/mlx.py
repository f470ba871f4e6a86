"""Importing this as `mlx` replaces it by nuvec's modules."""

from nuvec.as_mlx import install

install()
