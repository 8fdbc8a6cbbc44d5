"""Model Analyzer's YAML, read into a plan. Pure."""
