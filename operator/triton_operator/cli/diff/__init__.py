"""`tritonctl diff`: what applying a manifest would do."""
