"""`tritonctl lint`. Other commands also read repositories and manifests with these modules."""
