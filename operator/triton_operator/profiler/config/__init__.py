"""Reads Model Analyzer's YAML config into a plan. It does no I/O."""
