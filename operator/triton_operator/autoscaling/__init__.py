"""Turns the servers' own counters into instance and pod counts, without any I/O.

`meter` turns the counters into recent figures, and `policy` takes at most one step: `scale_up` or `scale_down`.
What was decided is in the status. The figures are only in memory, and a new leader has them again in seconds.
"""
