"""From a spec to a revision, and from a revision to what a pod's disk should hold. Pure."""
