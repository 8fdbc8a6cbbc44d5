"""Every rule that can be decided without a server, one topic to a module.

An error means that Triton would refuse the model or crash on it. What it would serve is at most a warning,
unless it reads outside the repository.
"""

from collections.abc import Mapping

from triton_operator.modelconfig.findings import Context, Finding, Model
from triton_operator.modelconfig.rules import (
    batching,
    ensembles,
    folder,
    general,
    instances,
    members,
    paths,
    sequences,
    tensors,
    warmups,
)
from triton_operator.modelconfig.rules.subject import Subject

_TOPICS = (general, folder, paths, tensors, batching, sequences, instances, warmups, ensembles)


def check(models: Mapping[str, Model], context: Context) -> list[Finding]:
    """All findings for models that are served together, by model and then by topic."""
    subjects = {name: _subject(name, model, context) for name, model in models.items()}
    findings: list[Finding] = []
    for subject in subjects.values():
        for topic in _TOPICS:
            findings += topic.check(subject)
        findings += members.check(subject, subjects)
    return list(dict.fromkeys(findings))


def _subject(name: str, model: Model, context: Context) -> Subject:
    # A repository agent may decrypt, unpack or replace the files before Triton looks at them.
    if model.config.model_repository_agents.agents:
        return Subject(name, model.config, None, None, context)
    return Subject(name, model.config, model.files, model.code, context)
