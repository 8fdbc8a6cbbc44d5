"""An agent of an earlier release cannot read oci://, and a stored pod template keeps that agent."""

import pytest

from tests.fakes.specs import BUCKET_URI, MODEL, Model
from triton_operator.api.models import Source
from triton_operator.protocol.locations import location_of
from triton_operator.workloads import template

URI = "oci://registry.test/model:1"


@pytest.mark.parametrize(
    ("reads_registries", "first", "keeps_pods"),
    [(True, "works 0", True), (None, "works 0", False), (None, "fails 0", False)],
    ids=["a current agent", "an earlier agent", "an earlier agent that never served"],
)
def test_only_a_current_agent_is_asked_to_read_a_registry(env, monkeypatch, reads_registries, first, keeps_pods):
    build = template.build
    with monkeypatch.context() as release:
        release.setattr(template, "build", lambda *args: build(*args).replace(reads_registries=reads_registries))
        web = env.create(Model(inline=first))
        web.settle()
    old_pods = {pod.name for pod in web.pods}
    env.store.listings[location_of(Source(uri=URI)).key] = env.store.listings[BUCKET_URI]

    web.update_model(inline=None, uri=URI, version=2)
    assert (web.settle(), web.status.models[MODEL].versions) == ("Serving", [2])
    assert len(old_pods & {pod.name for pod in web.pods}) == (2 if keeps_pods else 0)
    is_explained = any("cannot read oci://" in event["message"] for event in web.events)
    assert is_explained == (not keeps_pods and first == "works 0")
