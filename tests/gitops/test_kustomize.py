"""The components and the example, as the real kustomize builds them."""

import os
import subprocess

import pytest
import yaml

import triton_sandbox
from tests.cli.commands import lint
from tests.gitops.argocd import KEYS, ROOT, SCRIPT
from triton_operator.api.resource import InferenceModel
from triton_operator.revisions.review import review


def build(folder):
    try:
        program = triton_sandbox.clients() / "kustomize"
    except triton_sandbox.PrerequisiteError as error:
        pytest.skip(str(error))
    done = subprocess.run([program, "build", folder], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return {each["kind"]: each for each in yaml.safe_load_all(done.stdout)}


def build_with(component, folder, resources, **kustomization):
    (folder / "resources.yaml").write_text(yaml.safe_dump_all(resources))
    components = [os.path.relpath(ROOT / "gitops" / component, folder)]
    kustomization |= {"resources": ["resources.yaml"], "components": components}
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    return build(folder)


def core(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def server(image, secret, settings, claim, account):
    """With a reference in every place that can hold one."""

    def env():
        return [
            {"name": "A", "valueFrom": {"secretKeyRef": {"name": secret, "key": "a"}}},
            {"name": "B", "valueFrom": {"configMapKeyRef": {"name": settings, "key": "b"}}},
            {"name": "C", "valueFrom": {"secretKeyRef": {"name": "made-elsewhere", "key": "c"}}},
        ]

    def container(name):
        sources = [{"secretRef": {"name": secret}}, {"configMapRef": {"name": settings}}]
        return {"name": name, "image": image, "env": env(), "envFrom": sources}

    volumes = [
        {"secret": {"secretName": secret}},
        {"configMap": {"name": settings}},
        {"persistentVolumeClaim": {"claimName": claim}},
        {"projected": {"sources": [{"secret": {"name": secret}}, {"configMap": {"name": settings}}]}},
        {"csi": {"driver": "vault", "nodePublishSecretRef": {"name": secret}}},
    ]
    pod = {
        "serviceAccountName": account,
        "imagePullSecrets": [{"name": secret}],
        "containers": [container("proxy")],
        "initContainers": [container("prepare")],
        "volumes": [{"name": f"v{number}", **each} for number, each in enumerate(volumes)],
    }
    return {"image": image, "env": env(), "cacheClaim": claim, "podTemplate": {"spec": pod}}


def test_every_image_and_reference_follows(tmp_path):
    resource = core("InferenceModel", "web", spec={"server": server("old:1", "keys", "conf", "data", "robot")})
    resource["apiVersion"] = "triton-operator.dev/v1alpha1"
    built = build_with(
        "kustomize",
        tmp_path,
        [resource, core("PersistentVolumeClaim", "data"), core("ServiceAccount", "robot")],
        namePrefix="a-",
        images=[{"name": "old", "newName": "new", "newTag": "2"}],
        replicas=[{"name": "web", "count": 4}],
        secretGenerator=[{"name": "keys", "literals": ["a=1"]}],
        configMapGenerator=[{"name": "conf", "literals": ["b=2"]}],
    )

    secret, settings = (built[kind]["metadata"]["name"] for kind in ("Secret", "ConfigMap"))
    assert secret.startswith("a-keys-")
    assert settings.startswith("a-conf-")
    expected = server("new:2", secret, settings, "a-data", "a-robot")
    assert built["InferenceModel"]["spec"] == {"replicas": 4, "server": expected}


def test_a_sources_secret_follows_once_its_model_is_named(tmp_path):
    """kustomize takes no wildcard for the model's name."""
    field = {"kind": "InferenceModel", "path": "spec/models/m/source/secretRef/name"}
    (tmp_path / "secrets.yaml").write_text(
        yaml.safe_dump({"nameReference": [{"kind": "Secret", "fieldSpecs": [field]}]})
    )
    example = yaml.safe_load((ROOT / "examples/s3.yaml").read_text())
    generated = [{"name": "s3-keys", "literals": ["a=1"]}]
    built = build_with("kustomize", tmp_path, [example], configurations=["secrets.yaml"], secretGenerator=generated)
    name = built["InferenceModel"]["spec"]["models"]["m"]["source"]["secretRef"]["name"]
    assert name == built["Secret"]["metadata"]["name"] != "s3-keys"


def test_a_profile_follows_its_model(tmp_path):
    files = ROOT / "examples/inline.yaml", ROOT / "examples/profiles/doubler.yaml"
    built = build_with("kustomize", tmp_path, [yaml.safe_load(file.read_text()) for file in files], namePrefix="a-")
    assert built["InferenceProfile"]["spec"]["modelRef"] == {"name": "a-doubler"}
    assert lint(files[1]) == []


def test_the_health_script_is_merged_into_argocd_cm(tmp_path):
    existing = core("ConfigMap", "argocd-cm", data={"admin.enabled": "false"})
    existing["metadata"]["labels"] = {"app.kubernetes.io/part-of": "argocd"}

    built = build_with("argocd", tmp_path, [existing], namespace="argocd")["ConfigMap"]

    assert built["metadata"] == existing["metadata"] | {"namespace": "argocd"}
    assert built["data"] == {"admin.enabled": "false"} | dict.fromkeys(KEYS, SCRIPT.read_text())


@pytest.mark.parametrize(
    ("folder", "name", "replicas", "image", "factor", "instances", "steps"),
    [
        ("base", "scaler", 1, triton_sandbox.TRITON_IMAGE, "2", 1, 0),
        ("overlays/staging", "staging-scaler", 1, triton_sandbox.TRITON_IMAGE, "3", 1, 0),
        ("overlays/production", "scaler", 3, triton_sandbox.NEXT_TRITON_IMAGE, "2", 2, 2),
    ],
)
def test_the_example(folder, name, replicas, image, factor, instances, steps):
    built = build(ROOT / "examples/kustomize" / folder)

    resource, settings = InferenceModel.model_validate(built["InferenceModel"]), built["ConfigMap"]
    spec = resource.spec
    assert (resource.metadata.name, spec.replicas, spec.server.image) == (name, replicas, image)
    assert spec.server.env[0].value_from["configMapKeyRef"]["name"] == settings["metadata"]["name"]
    assert settings["data"] == {"FACTOR": factor}
    assert spec.models["scaler"].config["instance_group"] == [{"kind": "KIND_CPU", "count": instances}]
    assert len(spec.rollout.steps) == steps
    assert review(spec, {}).findings == []
