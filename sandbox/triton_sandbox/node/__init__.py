"""The one node: its namespaces, its keys, its programs, and the process that runs them."""
