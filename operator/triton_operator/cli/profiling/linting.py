"""`tritonctl lint` for an InferenceProfile, which cannot be mended once it is in the cluster."""

from collections.abc import Iterator

from triton_operator.api.base import Json
from triton_operator.api.profile import PROFILE_NAME, PROFILE_NAME_RULE, InferenceProfile
from triton_operator.cli import validation
from triton_operator.documents.diagnostics import Diagnostic
from triton_operator.documents.yaml_reader import YamlDocument
from triton_operator.modelconfig import FieldPath
from triton_operator.profiler.config import plan


def notes_on(label: str, document: YamlDocument, at: FieldPath, manifest: Json) -> Iterator[Diagnostic]:
    given = validation.without_nulls(manifest)
    profile, faults = validation.validate_as(InferenceProfile, given, (PROFILE_NAME, PROFILE_NAME_RULE))
    for path, message in faults:
        yield Diagnostic.error(label, document.line((*at, *path)), "schema", message)
    try:
        plan.read(label, profile.spec.analyzer_config if profile else "", in_pod=True)
    except plan.InvalidPlanError as error:
        field = (*at, "spec", "analyzerConfig")
        for note in error.notes:
            block = document.blocks.get(field)
            line = block + note.line if block and note.line else document.line(field)
            yield Diagnostic.error(label, line, note.rule, f"analyzerConfig: {note.message}")
