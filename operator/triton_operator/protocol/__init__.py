"""The messages between the controller and a pod's agent. This package does no I/O.

An agent's image is part of the pod template, which is stored in the revision, so a newer controller has to work with
older agents. Every message therefore carries `FORMAT`, and within one format, fields are only ever added. An alias
is the JSON key of a field whose Python name differs; the keys feed digests and must never change.
"""

FORMAT = 1
