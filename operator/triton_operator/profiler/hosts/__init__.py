"""Where the server that is measured comes from: a process here, somebody else's, or the pod's sidecar."""
