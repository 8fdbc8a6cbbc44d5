"""Parse, overlay, print and check Triton model configs. Pure: no files, no network, no Kubernetes."""

from triton_operator.modelconfig.findings import ConfigError, Context, Finding, Model, Severity
from triton_operator.modelconfig.merging import overlay
from triton_operator.modelconfig.openapi import beyond_limits, schema
from triton_operator.modelconfig.parser import MAX_CONFIG_SIZE, Document, parse, read
from triton_operator.modelconfig.printer import to_dict, to_text
from triton_operator.modelconfig.proto import FieldPath, ModelConfig, dotted
from triton_operator.modelconfig.rules import check
from triton_operator.modelconfig.rules.overlays import check_overlay
from triton_operator.modelconfig.server import select_versions, server_flags, too_new, versions_in
from triton_operator.modelconfig.tokens import decode

__all__ = [
    "MAX_CONFIG_SIZE",
    "ConfigError",
    "Context",
    "Document",
    "FieldPath",
    "Finding",
    "Model",
    "ModelConfig",
    "Severity",
    "beyond_limits",
    "check",
    "check_overlay",
    "decode",
    "dotted",
    "overlay",
    "parse",
    "read",
    "schema",
    "select_versions",
    "server_flags",
    "to_dict",
    "to_text",
    "too_new",
    "versions_in",
]
