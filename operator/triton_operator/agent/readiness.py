"""Whether the pod should take traffic.

Triton's own ServerReady is of no use: it is false during every load, and true with no models. A pod turns
ready when its whole layout is, and stays so for as long as the models that it has had ever since are. So a
load in progress, a failed one, and a model that is being added or removed all leave it ready.
"""

from triton_operator.agent.state import AgentState, StateFile
from triton_operator.protocol.manifest import Layout
from triton_operator.triton.health import HealthClient


def still_required(state: AgentState, layout: Layout) -> list[str] | None:
    if state.required is None or layout.unready:
        return None
    return [model for model in state.required if layout.folder(model)]


def is_ready(memory: StateFile, health: HealthClient) -> bool:
    state = memory.state
    folders = [folder for folder in state.layout.folders if not folder.hidden]
    if not state.boot or not folders or state.layout.unready:
        return False
    models = [folder.name for folder in folders]
    if state.required != models and all(health.ready(f.name, version) for f in folders for version in f.versions):
        with memory.lock:
            if memory.state is state:
                memory.save(required=models)
        return True
    if state.required is None:
        return False
    return all(map(health.ready, state.required)) if state.required else health.live()
