"""The resources as types, and the CRDs that are generated from them. Pure."""
