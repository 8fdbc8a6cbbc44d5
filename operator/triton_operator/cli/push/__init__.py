"""`tritonctl push`."""
