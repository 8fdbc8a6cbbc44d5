"""`tritonctl profile`."""
