"""Watches, the cache, the queue, the Lease and writes. No other package imports kopf or kubernetes."""
