"""The sidecar that owns a pod's /models.

It has no Kubernetes credentials and takes no commands over the network: it reads a projected volume, and
says what it has on a read-only page.
"""
