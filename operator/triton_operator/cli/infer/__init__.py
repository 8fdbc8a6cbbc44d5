"""`tritonctl infer`."""
