"""From a spec to a revision, and from a revision to the layout of a pod's /models. This package does no I/O."""
