"""From a spec to the Deployment, the Service and the other owned objects. This package does no I/O."""
