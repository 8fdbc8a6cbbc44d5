"""The load generator: what is sent, the processes that send it, and the windows that come of it."""
