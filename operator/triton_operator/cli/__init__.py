"""tritonctl: one module for each command, beside the readers and writers that they share."""
