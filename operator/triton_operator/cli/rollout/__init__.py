"""`tritonctl rollout history`, `promote`, `retry`, `refresh`, `restart` and `undo`."""
