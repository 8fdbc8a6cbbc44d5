"""From the servers' own counters to instance and pod counts. Pure.

`meter` turns counters into recent figures, and `policy` takes at most one step on them: `growing` or `shrinking`.
What was decided is in the status. The figures are only in memory, and a new leader has them again in seconds.
"""
