"""The parts of `tritonctl profile`."""
