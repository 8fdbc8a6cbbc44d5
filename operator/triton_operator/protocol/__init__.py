"""What the controller and a pod's agent tell each other. Pure.

An agent keeps its image until its pod is replaced for another reason, so a newer controller meets older
agents. Every message therefore carries `FORMAT`, and within one format, fields are only ever added.
"""

FORMAT = 1
