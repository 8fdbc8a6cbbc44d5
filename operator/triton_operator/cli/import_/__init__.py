"""`tritonctl import`."""
