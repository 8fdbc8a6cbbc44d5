"""The lint rules, which are all the checks that need no running server. Each module covers one topic.

An error means that Triton would refuse the model or crash on it. A config that Triton would serve gets at
most a warning, unless it names a file outside the repository.
"""

from collections.abc import Mapping

from triton_operator.modelconfig.findings import Context, Finding, FolderContents, Model
from triton_operator.modelconfig.rules import (
    batching,
    calls,
    contents,
    ensembles,
    files,
    general,
    instances,
    members,
    paths,
    tensors,
    warmups,
)
from triton_operator.modelconfig.rules.view import ModelView

_TOPICS = (general, files, contents, tensors, batching, instances, warmups, ensembles)


def check(models: Mapping[str, Model], context: Context) -> list[Finding]:
    """Return all findings for models that are served together, ordered by model and then by topic."""
    views = {name: _view(name, model, context) for name, model in models.items()}
    findings: list[Finding] = []
    for view in views.values():
        for topic in _TOPICS:
            findings += topic.check(view)
        for relation in (members, paths, calls):
            findings += relation.check(view, views)
    return list(dict.fromkeys(findings))


def _view(name: str, model: Model, context: Context) -> ModelView:
    # A repository agent may decrypt, unpack or replace the files before Triton looks at them.
    if model.config.model_repository_agents.agents:
        return ModelView(name, model.config, None, None, FolderContents(), context)
    return ModelView(name, model.config, model.files, model.code, model.folder, context)
