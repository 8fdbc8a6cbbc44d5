"""The servers that can be measured. A Job's server is in `profiler.job`."""
