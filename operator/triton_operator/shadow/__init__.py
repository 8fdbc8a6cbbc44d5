"""The shadow proxy: a pod that joins a resource's Service, and sends the candidate copies of the requests that it sees.

A client's request waits for nothing here but its own server. `recorders` keeps its bytes as they pass, `copier` queues
them or drops them, and a worker process sends them to the candidate (`copies`) and compares the answers (`judging`).
Only counts (`tally`) leave the pod.
"""
