"""Fills the cache from conda-forge, PyPI and the distribution's own packages."""
