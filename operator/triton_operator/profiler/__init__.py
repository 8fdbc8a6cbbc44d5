"""Measure variants of a model's config on a Triton, and pick the best."""


class ProfileError(Exception):
    """Ends the work on one model. Its message names the thing, the cause and the mend."""
