"""The activator stands in for the pods of a sleeping resource. It holds inference requests until a pod is ready.

It has no Kubernetes credentials. The controller tells it the routes, and learns of a request at once.
"""
