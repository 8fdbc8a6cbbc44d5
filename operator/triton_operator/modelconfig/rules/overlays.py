"""Check a typed config by itself, with the rules that apply whatever its base config is.

The base may be in a source that only a pod can read. The API server cannot see it either, so everything
that the API server would refuse is an error here.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from triton_operator.modelconfig import rules
from triton_operator.modelconfig.findings import ConfigError, Context, Finding, Model, Severity
from triton_operator.modelconfig.merging import overlay
from triton_operator.modelconfig.openapi import beyond_limits
from triton_operator.modelconfig.proto import ModelConfig

# No base config can fix a finding of these rules, provided that the overlay has the fields listed for the rule.
_DECIDED_BY: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        (
            *("name", "max-batch-size", "metric-tag", "metric-control", "response-cache", "template"),
            *("tensor-dims", "tensor-format", "tensor-repeated", "reshape", "preserve-ordering"),
            *("sequence-control", "sequence-state", "slot-utilization", "warmup-skipped", "warmup-data"),
            *("instance-count", "instance-gpus", "ensemble-setting", "path-escape"),
        ),
        (),
    ),
    **dict.fromkeys(
        ("warmup-batch-size", "preferred-batch-size", "never-batches", "reshape-scalar"), ("max_batch_size",)
    ),
    **dict.fromkeys(("gpu-number", "no-gpu"), ("instance_group",)),
    **dict.fromkeys(("batch-input", "batch-output"), ("input", "output", "backend")),
    "warmup-input": ("input",),
    "priority-level": ("dynamic_batching.priority_levels", "dynamic_batching.default_priority_level"),
    "ensemble-step": ("ensemble_scheduling.step",),
    "ensemble-flow": ("ensemble_scheduling.step", "input", "output"),
}


def check_overlay(name: str, patch: Mapping[str, Any], context: Context) -> list[Finding]:
    try:
        config = overlay(ModelConfig(), patch)
    except ConfigError as error:
        return _type_errors(name, patch, error)
    findings = [
        Finding(name, Severity.ERROR, "schema", f"{cause}. Give it in configPbtxt.", path)
        for path, cause in beyond_limits(config)
    ]
    if config.HasField("ensemble_scheduling"):
        config.platform = "ensemble"
    for finding in rules.check({name: Model(config)}, context):
        needs = _DECIDED_BY.get(finding.rule)
        if needs is not None and all(_has(patch, path) for path in needs):
            refused = finding.rule == "warmup-batch-size"
            findings.append(replace(finding, severity=Severity.ERROR) if refused else finding)
    return findings


def _type_errors(name: str, patch: Mapping[str, Any], first: ConfigError) -> list[Finding]:
    """The overlay stops at its first error, so each top-level field is tried by itself too."""
    errors = {first.field: first}
    for field, value in patch.items():
        try:
            overlay(ModelConfig(), {field: value})
        except ConfigError as error:
            errors[error.field] = error
    return [Finding(name, Severity.ERROR, error.rule, error.message, at) for at, error in errors.items()]


def _has(patch: Any, path: str) -> bool:
    for field in path.split("."):
        patch = patch.get(field)
        if patch is None:
            return False
    return True
