"""`tritonctl profile --write`, which puts the winning settings into the user's manifest."""

from collections.abc import Sequence
from pathlib import Path

from triton_operator import modelconfig
from triton_operator.api import names
from triton_operator.api.base import Json
from triton_operator.cli import output
from triton_operator.cli.manifest_file import ManifestFile
from triton_operator.cli.output import CommandError
from triton_operator.documents import yaml_editor
from triton_operator.documents.yaml_editor import merged
from triton_operator.modelconfig import ConfigError, ModelConfig
from triton_operator.profiler.results import ModelResult

_NOT_TUNED = ("name", "version_policy")
_BATCHER_DEFAULTS = {"preferred_batch_size": [], "max_queue_delay_microseconds": 0}


class ManifestEditor:
    """Edits a manifest file, which it reads again for each use, because somebody may change it during a long run."""

    def __init__(self, path: Path, resource_name: str | None) -> None:
        self.path, self._resource_name = path, resource_name

    def check(self, models: Sequence[str], *, cpu: bool) -> None:
        """Raises before the run the errors that `write` would raise after it."""
        file = ManifestFile(self.path, self._resource_name)
        if not (resources := list(file.resources())):
            raise CommandError(f"{self.path} has no {names.KIND} with models. Give --write the manifest to change.")
        for model in models:
            _edited(file, model, {"instance_group": [{"count": 0}]})
        if cpu and any(_has_gpus(each.body) for each in [file.find(model) for model in models] or resources):
            raise CommandError(
                f"{self.path} requests GPUs, and --cpu would move its models off them. Leave out --cpu or --write."
            )

    def write(self, results: Sequence[ModelResult]) -> bool:
        """Returns whether the file changed."""
        file = ManifestFile(self.path, self._resource_name)
        for result in results:
            for model, winner in result.configs(result.winner.variant).items() if result.winner else ():
                if overlay := _overlay(file, model, result, winner):
                    file.text = _edited(file, model, overlay)
        return file.save()


def _overlay(file: ManifestFile, model: str, result: ModelResult, winner: ModelConfig) -> Json:
    overlay = {} if result.is_unchanged else result.overlays.get(model, {})
    if not overlay and not any(model in each.body["spec"]["models"] for each in file.resources()):
        return {}
    spec = file.find(model).body["spec"]["models"][model]
    try:
        base = modelconfig.parse(result.bases[model])
        overlay, differing = _complete_overlay(spec if isinstance(spec, dict) else {}, base, winner, overlay)
    except ConfigError as error:
        raise CommandError(f"{file.path} was not changed, because of {model}'s config: {error.message}") from None
    if differing:
        output.warning(f"in {file.path}, {model} differs from the measured config in {', '.join(differing)}.")
    return overlay


def _edited(file: ManifestFile, model: str, overlay: Json) -> str:
    document, path, _ = file.find(model)
    try:
        return yaml_editor.edited(file.text, document, (*path, "spec", "models", model), {"config": overlay})
    except yaml_editor.EditError as error:
        fix = "Leave out --write, and copy the change from the report."
        raise CommandError(f"{model} cannot be edited in {file.path}: {error}. {fix}") from None


def _complete_overlay(spec: Json, base: ModelConfig, winner: ModelConfig, overlay: Json) -> tuple[Json, list[str]]:
    """Extends the overlay to override the manifest's own tuning, which may never have been measured.

    `spec` is the model in the manifest, and `base` stands for its source's config. Also returns the fields in
    which the manifest still differs from the winner.
    """
    if isinstance(text := spec.get("configPbtxt"), str):
        base = modelconfig.parse(text)

    def config_with(overlay: Json) -> Json:
        config = modelconfig.overlay(base, merged(spec.get("config") or {}, overlay), spec.get("configUnset") or ())
        return modelconfig.to_dict(config)

    wanted, actual = modelconfig.to_dict(winner), config_with(overlay)
    for field in ("instance_group", "max_batch_size"):
        if field in wanted and wanted[field] != actual.get(field):
            overlay = overlay | {field: wanted[field]}
    if (batcher := actual.get("dynamic_batching")) != wanted.get("dynamic_batching"):
        # An overlay cannot remove the batcher, but batches of one have the same effect.
        wanted.setdefault("dynamic_batching", {"preferred_batch_size": [1]})
        resets = {key: value for key, value in _BATCHER_DEFAULTS.items() if key in (batcher or {})}
        overlay = merged(overlay, {"dynamic_batching": resets | wanted["dynamic_batching"]})
    actual = config_with(overlay)
    fields = sorted({*wanted, *actual}.difference(_NOT_TUNED))
    return overlay, [field for field in fields if wanted.get(field) != actual.get(field)]


def _has_gpus(resource: Json) -> bool:
    match resource["spec"]:
        case {"server": {"resources": {"limits": dict() as limits}}}:
            return any(count and ("gpu" in key or "/mig-" in key) for key, count in limits.items())
    return False
