"""Reads, writes and edits YAML as kubectl understands it, and reports diagnostics by line. It does no I/O."""
