"""A real one-node Kubernetes cluster and a real Triton, with no Docker."""
