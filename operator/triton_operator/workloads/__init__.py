"""From a spec to the Deployment, the Service and the rest. Pure."""
