"""The sidecar that fetches model files and lays out a pod's /models. Start reading at loop.py.

It has no Kubernetes credentials and takes no commands over the network. It reads its config from a projected
volume, and reports what is on the disk at a read-only status endpoint.
"""
