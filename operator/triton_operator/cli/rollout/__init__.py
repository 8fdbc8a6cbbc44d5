"""`tritonctl rollout history`, `promote`, `retry` and `undo`."""
