"""Measures variants of a model's config on a Triton server, and picks the best one."""


class ProfileError(Exception):
    """An error that ends the profiling of one model. Its message names the thing, the cause and the fix."""
