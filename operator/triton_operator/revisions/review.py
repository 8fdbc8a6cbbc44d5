"""Put each model's files and config together, and check them all before any server sees them.

The controller reviews a spec twice: at once, on what the spec itself says, and again when an agent has
listed the sources. `tritonctl` can only do the first.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from triton_operator import modelconfig
from triton_operator.api.models import ModelSpec
from triton_operator.api.resource import Spec
from triton_operator.modelconfig import ConfigError, Finding, ModelConfig, Severity
from triton_operator.modelconfig.findings import FolderContents
from triton_operator.modelconfig.rules.contents import pointer_message
from triton_operator.protocol import contents
from triton_operator.protocol.code_scan import UNLOADS, CodeScan
from triton_operator.protocol.contents import CONFIG, SHARED, ArtifactSpec, FileTree, Listing, text_key
from triton_operator.protocol.locations import SourceLocation, location_of, locations_of
from triton_operator.protocol.paths import implied_folders
from triton_operator.protocol.pointers import pointer_tool
from triton_operator.revisions.checks import check_findings
from triton_operator.revisions.revision import ResolvedModel, Revision
from triton_operator.revisions.validation import level_error, sequence_findings, spec_findings
from triton_operator.workloads import flags


@dataclass(frozen=True)
class Draft:
    """A model's config and files, before its versions are pinned."""

    config: ModelConfig
    complete: bool  # false if the base config is in a source that has not been listed
    artifact_spec: ArtifactSpec
    tree: FileTree | None  # None if a source has not been listed
    is_restored: bool = False  # it has the config and the versions of a stored revision
    code_sets_batching: bool = False
    scans: Mapping[str, CodeScan] = field(default_factory=dict)  # of its Python files, by version or SHARED

    @cached_property
    def versions(self) -> list[int]:
        available = modelconfig.versions_in(self.tree)
        if not available and self.config.HasField("ensemble_scheduling"):
            available = list(self.config.version_policy.specific.versions) or [1]  # the agent makes the folder
        return modelconfig.select_versions(self.config, available)

    @cached_property
    def scan(self) -> CodeScan:
        """What the code that is served does with other models."""
        return CodeScan.merged(self.scans.get(folder, CodeScan()) for folder in (SHARED, *map(str, self.versions)))

    @property
    def unloads_models(self) -> bool:
        return UNLOADS in self.scan.control

    def served_sizes(self) -> dict[str, int] | None:
        """The size of each file that the pods get, if that is known."""
        if self.tree is None:
            return None
        served = (None, *self.versions)
        return {path: file.size for path, file in self.tree.items() if contents.version_of(path) in served}

    def inline_code(self, model: ModelSpec) -> list[str]:
        """The inline Python files that are shared, or belong to a version that is served."""
        served = (None, *self.versions)
        paths = (path for path in model.files if path.endswith(".py") and contents.version_of(path) in served)
        return [model.files[path].inline or "" for path in paths]


@dataclass(frozen=True)
class Review:
    """The drafts of a spec's models, and the findings about them."""

    drafts: dict[str, Draft]
    findings: list[Finding]  # with a model, `field` leads into its config; without, into the spec

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity is Severity.ERROR]


def describe(finding: Finding) -> str:
    return f"{finding.model}: {finding.message}" if finding.model else finding.message


def review(
    spec: Spec, sources: Mapping[str, Listing], *, assume_auto_complete: bool = False, restore: Revision | None = None
) -> Review:
    """With `assume_auto_complete`, code in an unlisted source is assumed to complete its model's config.

    A model whose files in `restore` still exist gets that revision's config and versions.
    """
    findings, context = spec_findings(spec), context_of(spec)
    drafts = {}
    for name, model in spec.models.items():
        try:
            drafts[name] = _draft(
                name, model, sources, restore.model(name) if restore else None, auto_completes=context.auto_complete
            )
        except _DraftError as error:
            findings.append(error.finding)

    # An ensemble must still find the members about which nothing can be said.
    known = {name: draft for name, draft in drafts.items() if draft.complete}
    models = {name: modelconfig.Model(ModelConfig()) for name in spec.models} | {
        name: modelconfig.Model(
            draft.config,
            _sizes(draft.tree),
            _code(spec.models[name], sources, assume_auto_complete),
            _folder_contents(spec.models[name], draft, sources),
        )
        for name, draft in known.items()
    }
    findings += [finding for finding in modelconfig.check(models, context) if finding.model in known]
    findings += sequence_findings(spec, {name: draft.config for name, draft in drafts.items()})
    for name, draft in drafts.items():
        findings += check_findings(name, spec.models[name].checks, draft.served_sizes())
    return Review(drafts, findings)


def context_of(spec: Spec) -> modelconfig.Context:
    return modelconfig.Context(_gpus(spec), managed=True, auto_complete=flags.auto_completes(spec.server.args))


def needed_flags(spec: Spec, reviewed: Review) -> list[str]:
    of_configs = modelconfig.server_flags(draft.config for draft in reviewed.drafts.values())
    needed = dict.fromkeys([flags.RATE_LIMITER, *of_configs])
    return [flag for flag in needed if flags.value_of(flags.flag_name(flag), spec.server.args) is None]


class _DraftError(Exception):
    def __init__(self, name: str, rule: str, message: str, *path: str | int) -> None:
        self.finding = Finding("", Severity.ERROR, rule, f"{name}: {message}", ("models", name, *path))


def _draft(
    name: str, model: ModelSpec, sources: Mapping[str, Listing], stored: ResolvedModel | None, *, auto_completes: bool
) -> Draft:
    inline = {path: file.inline for path, file in model.files.items() if file.inline is not None}
    artifact_spec = ArtifactSpec(
        source=location_of(model.source) if model.source else None,
        files={path: location_of(file) for path, file in model.files.items() if file.uri},
        texts={path: text_key(text) for path, text in inline.items()},
    )
    tree, scans = None, _scans(inline, artifact_spec, sources)
    if all(location.key in sources for location in artifact_spec.locations()):
        tree = contents.assemble(artifact_spec, sources, {text_key(text): text for text in inline.values()})
        if stored and stored.artifacts == contents.artifact_ids(name, tree, stored.versions):
            return Draft(stored.unmarked, True, artifact_spec, tree, is_restored=True, scans=scans)
        _check_level(name, artifact_spec, sources, tree)

    base = _base(name, model, artifact_spec, sources)
    patch = model.config
    if model.version is not None:
        patch = patch | {"version_policy": {"specific": {"versions": [model.version]}}}
    try:
        if base is None:
            return Draft(modelconfig.overlay(ModelConfig(), patch), False, artifact_spec, tree, scans=scans)
        config = modelconfig.overlay(base, patch, model.config_unset)
        sets_batching = auto_completes and contents.BATCHING_HOOK in (_code(model, sources, False) or "")
        return Draft(config, True, artifact_spec, tree, code_sets_batching=sets_batching, scans=scans)
    except ConfigError as error:
        key = "configUnset" if error.rule == "unset" else "config"
        raise _DraftError(name, error.rule, f"{key}: {error}", key, *error.field) from error


def _scans(
    inline: Mapping[str, str], artifact_spec: ArtifactSpec, sources: Mapping[str, Listing]
) -> dict[str, CodeScan]:
    def listed(location: SourceLocation | None) -> Mapping[str, CodeScan]:
        return (sources[location.key].scans or {}) if location and location.key in sources else {}

    found = [(contents.folder_of(path), CodeScan.of(text)) for path, text in inline.items() if path.endswith(".py")]
    found += listed(artifact_spec.source).items()
    for path, location in artifact_spec.files.items():
        found += [(contents.folder_of(f"{path}/"), scan) for scan in listed(location).values()]
    return {folder: CodeScan.merged(scan for each, scan in found if each == folder) for folder in dict(found)}


def _folder_contents(model: ModelSpec, draft: Draft, sources: Mapping[str, Listing]) -> FolderContents:
    texts = {path: file.inline for path, file in model.files.items() if file.inline is not None}
    tools = {path: pointer_tool(text.encode(errors="replace")) for path, text in texts.items()}
    if any(listing.pointers for listing in sources.values()):
        listed = ((path, file, file.location) for path, file in (draft.tree or {}).items())
        tools |= {path: (sources[at.key].pointers or {}).get(file.path) for path, file, at in listed if at}
    is_given = model.config_pbtxt is not None or CONFIG in model.files or (model.config and not model.source)
    pointers = {path: tool for path, tool in tools.items() if tool}
    return FolderContents(draft.scan.callees, draft.scan.control, pointers, texts, has_base_config=not is_given)


def _check_level(name: str, artifact_spec: ArtifactSpec, sources: Mapping[str, Listing], tree: FileTree) -> None:
    if location := artifact_spec.source:
        has_versions = any(contents.version_of(path) is not None for path in tree)
        if message := level_error(name, location, sources[location.key], has_versions=has_versions):
            raise _DraftError(name, "source-level", message, "source", "uri")


def _base(
    name: str, model: ModelSpec, artifact_spec: ArtifactSpec, sources: Mapping[str, Listing]
) -> ModelConfig | None:
    def parse(text: str | bytes, where: str, *path: str) -> ModelConfig:
        try:
            return modelconfig.parse(text)
        except ConfigError as error:
            raise _DraftError(name, error.rule, f"{where}: {error}", *path, *error.field) from error

    if model.config_pbtxt is not None:
        return parse(model.config_pbtxt, "configPbtxt", "configPbtxt")
    if CONFIG in artifact_spec.texts:
        return parse(model.files[CONFIG].inline or "", CONFIG, "files", CONFIG, "inline")
    location = artifact_spec.files.get(CONFIG, artifact_spec.source)
    if location is None:
        return ModelConfig()
    if location.key not in sources:
        return None
    data, where = base64.b64decode(sources[location.key].config or ""), f"the {CONFIG} of {location.uri}"
    if tool := pointer_tool(data):
        raise _DraftError(name, "pointer", pointer_message(where, tool), "source")
    config = parse(data, where, "source")
    if config.name:
        config.name = name  # the resource says what a source is served as
    return config


def _sizes(tree: FileTree | None) -> dict[str, int] | None:
    if tree is None:
        return None
    folders = dict.fromkeys(implied_folders(tree), 0)
    return folders | {path: origin.size for path, origin in tree.items()}


def _code(model: ModelSpec, sources: Mapping[str, Listing], assume_auto_complete: bool) -> str | None:
    """Enough of a model's Python to tell whether it completes its own config."""
    texts = [file.inline or "" for path, file in model.files.items() if path.endswith(".py")]
    for location in locations_of([model]):
        texts += sources[location.key].hooks if location.key in sources else contents.HOOKS * assume_auto_complete
    code = "\n".join(texts)
    return code if contents.HOOKS[0] in code or (texts and not model.uris()) else None


def _gpus(spec: Spec) -> int | None:
    """GPUs in each pod, or None where they may come by a way that cannot be counted."""
    server = spec.server
    pod = server.pod_template.get("spec")
    indirect = isinstance(pod, dict) and ("runtimeClassName" in pod or "resources" in str(pod.get("containers")))
    if indirect or server.resources.claims or any(v.name == "NVIDIA_VISIBLE_DEVICES" for v in server.env):
        return None
    counts = [str(count) for name, count in server.resources.limits.items() if "/" in name]
    return sum(map(int, counts)) if all(count.isdecimal() for count in counts) else None
