"""`tritonctl wait`."""
