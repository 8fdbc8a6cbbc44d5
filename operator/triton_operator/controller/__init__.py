"""Observe, decide, act, report. The deciding is done in `rollout`; this package is its eyes and hands."""
