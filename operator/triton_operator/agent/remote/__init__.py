"""Object stores, web servers, Hugging Face and archives.

All of it runs in a worker process that ends with its work. So the libraries' memory goes back to the node,
a stuck download can be killed, and the agent goes on answering the pod's probe. Nothing here imports
pydantic, which keeps that process small and quick to start.
"""
