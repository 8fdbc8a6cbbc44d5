"""The controller. Start reading at `reconciler`: it observes, lets `rollout.decide` decide, acts and reports."""
