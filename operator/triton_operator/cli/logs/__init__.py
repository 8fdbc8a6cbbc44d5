"""`tritonctl logs`: the logs of a resource's servers and agents."""
