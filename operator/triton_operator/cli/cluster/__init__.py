"""The parts of `wait` and `rollout`. `remote`, `following` and `terminal` are the edges; the rest is pure."""
