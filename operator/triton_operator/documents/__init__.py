"""YAML as people write it, and notes about places in their files. Pure."""
