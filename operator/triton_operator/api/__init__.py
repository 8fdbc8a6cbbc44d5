"""The resources as types, and the CRDs that are generated from them. This package does no I/O."""
