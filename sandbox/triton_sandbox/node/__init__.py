"""A node: its namespaces, its certificates, its programs, and the process that runs them."""
