"""Changes of the spec. A bad one returns the reason that it must stall with."""

from tests.cluster.harness import eventually
from tests.cluster.models import IMAGE, NEXT_IMAGE, check, instances, manifest, model


def _ask_for(scene, version, *, checked):
    scene.web.patch(models={"m": {"version": version, "checks": [check(version)] if checked else None}})


def nothing(_):
    pass


def new_version(scene):
    scene.version = scene.publish()
    scene.good.append(scene.version)
    _ask_for(scene, scene.version, checked=scene.chance.random() < 0.5)


def old_version(scene):
    scene.version = scene.chance.choice(scene.good)
    _ask_for(scene, scene.version, checked=False)


def other_instances(scene):
    scene.instances = 3 - scene.instances
    scene.web.patch(models={"m": {"config": instances(scene.instances)}})


def version_that_fails_to_load(scene):
    _ask_for(scene, scene.publish(on_load="raise ValueError('broken')"), checked=False)
    return "LoadFailed"


def version_that_answers_wrongly(scene):
    _ask_for(scene, scene.publish(factor=-1), checked=True)
    return "CheckFailed"


def passing_neighbour(scene):
    ns = scene.web.ns
    ns.serve(manifest({"m": model(2)}, name="neighbour", rollout={"drain": "0s"}))
    ns.kubectl("delete", "im/neighbour")
    eventually(lambda: "neighbour" not in ns.kubectl("get", "pods,secrets"), "what it owned to go")


def other_replicas(scene):
    scene.replicas = 5 - scene.replicas
    scene.web.patch(replicas=scene.replicas)


def other_image(scene):
    image = scene.web.pods()[0]["spec"]["containers"][0]["image"]
    scene.web.patch(server={"image": NEXT_IMAGE if image == IMAGE else IMAGE})


def mend(scene):
    _ask_for(scene, scene.version, checked=False)


IN_PLACE = (
    *(nothing, new_version, new_version, old_version, other_instances),
    *(version_that_fails_to_load, version_that_answers_wrongly, passing_neighbour),
)
OF_PODS = (other_replicas, other_image)
