"""The code that reads object stores, web servers, Hugging Face and archives.

It runs in a worker process that exits when its work is done. So the libraries' memory is freed, a stuck download can
be killed, and the agent keeps answering the probe. Nothing here imports pydantic, so that the worker starts quickly.
"""
