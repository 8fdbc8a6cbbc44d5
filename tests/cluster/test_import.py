"""`tritonctl import --from-deployment` on running Deployments, and its output on the real API server."""

import pytest
import yaml

from tests.cli import deployments
from tests.cluster import hand_written, models
from triton_operator import modelconfig

RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
USER = {"runAsUser": 1000, "runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
CHAIN = modelconfig.to_text(modelconfig.overlay(modelconfig.ModelConfig(), models.ensemble("m", "m")["config"]))
REPOSITORY = {
    "m/config.pbtxt": models.CONFIG_PBTXT,
    "m/1/model.py": models.code('float(os.environ["FACTOR"])'),
    "chain/config.pbtxt": CHAIN,
    "chain/1/.keep": "",
    "unused/config.pbtxt": models.CONFIG_PBTXT,
    "unused/1/model.py": models.code(1),
}


def start(ns, *flags, port, **container):
    ready = {"tcpSocket": {"port": port}, "periodSeconds": 1}
    pod = {"securityContext": USER} | container.pop("pod", {})
    triton = {"image": models.IMAGE, "securityContext": RESTRICTED, "readinessProbe": ready} | container
    hand_written.start(ns, deployments.deployment(*flags, pod=pod, **triton))


def test_a_deployment_on_a_pvc_is_served_the_same(ns, pvc):
    pvc.write({f"team/repository/{path}": text for path, text in REPOSITORY.items()})
    ns.apply(deployments.named("ConfigMap", "settings", data={"REPOSITORY": "/mnt/team/repository"}))
    ns.apply(deployments.service(ports={"rest": 80}))
    flags = '--model-repo "$REPOSITORY" --model-control-mode explicit --load-model=chain --http-port=9000'
    start(
        ns,
        port=9000,
        command=["sh", "-c"],
        args=[f"export FACTOR=3; exec tritonserver {flags}"],
        envFrom=[{"configMapRef": {"name": "settings"}}],
        ports=[{"name": "rest", "containerPort": 9000}],
        volumeMounts=[{"name": "repository", "mountPath": "/mnt/team", "subPath": "team"}],
    )

    done = ns.tritonctl("import", "--from-deployment", "triton")
    manifest = yaml.safe_load(done.stdout)
    assert manifest["spec"]["models"] == {
        name: {"source": {"uri": f"pvc://models/team/repository/{name}"}} for name in ("chain", "m")
    }
    assert "the repository also has unused, which no server has loaded" in done.stderr
    assert "the Service triton stays with the old pods" in done.stderr
    assert set(manifest["spec"]["server"]["podTemplate"]["spec"]) == {"securityContext", "containers"}

    served = ns.serve(manifest)
    assert (served.name, served.answers("chain")) == ("triton-models", [9])
    assert served.shell(served.pods()[0], "ls /mnt/team") == "repository\n"
    (endpoints,) = ns.get("endpointslices", "-l", "kubernetes.io/service-name=triton")["items"]
    assert len(endpoints["endpoints"]) == 1
    assert ns.tritonctl("import", "--from-deployment", "deployment/triton").stdout == done.stdout
    assert "the operator made this Deployment" in ns.tritonctl_error("import", "--from-deployment", "triton-models")
    assert "there is no Deployment other" in ns.tritonctl_error("import", "--from-deployment", "other")


def test_a_server_without_http_is_asked_over_grpc(ns):
    files = {"config": models.CONFIG_PBTXT, "code": models.code(1)}
    ns.apply(deployments.named("ConfigMap", "files", data=files))
    items = [{"key": "config", "path": "config.pbtxt"}, {"key": "code", "path": "1/model.py"}]
    volume = {"name": "repository", "persistentVolumeClaim": None, "configMap": {"name": "files", "items": items}}
    mount = {"name": "repository", "mountPath": "/models/m"}
    start(
        ns,
        "--model-repository=/models",
        "--allow-http=false",
        port=8001,
        pod={"volumes": [volume]},
        volumeMounts=[mount],
    )

    done = ns.tritonctl("import", "--from-deployment", "triton")
    assert "could not be asked" not in done.stderr
    inline = {item["path"]: {"inline": files[item["key"]]} for item in items}
    assert yaml.safe_load(done.stdout)["spec"]["models"] == {"m": {"files": inline}}


def test_a_deployment_on_an_s3_endpoint_is_adopted_and_imported_again(ns, minio, bucket, minio_proxy):
    """The Deployment has no pod, so only the agent reads the bucket."""
    bucket.put({"config.pbtxt": models.CONFIG_PBTXT, "1/model.py": models.code(2)}, prefix="all/m/")
    ns.set_secret("keys", {"id": minio.user, "key": minio.password})
    keys = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key"}
    env = [deployments.from_secret(name, "keys", key) for name, key in keys.items()]
    pod = {"securityContext": USER}
    uri = f"s3://{minio_proxy.url.removeprefix('http://')}/{bucket.name}/all"
    ns.apply(deployments.from_bucket(uri, image=models.IMAGE, env=env, pod=pod, spec={"replicas": 0}))
    ns.apply(deployments.service())

    done = ns.tritonctl("import", "--from-deployment", "triton", "--adopt")
    assert "could not be asked which models they serve: no pod is ready" in done.stderr
    assert minio.password not in done.stdout + done.stderr
    manifest = yaml.safe_load(done.stdout)
    manifest["spec"]["replicas"] = 1
    assert ns.serve(manifest).answers() == [2]
    assert ns.get("service", "triton")["spec"]["selector"] == {"triton-operator.dev/name": "triton-models"}
    assert ns.tritonctl("import", "--from-deployment", "triton", "--adopt").stdout == done.stdout


@pytest.mark.parametrize("chart", deployments.CHARTS)
def test_the_api_server_accepts_what_a_chart_becomes(cluster, chart):
    text = deployments.imported(deployments.CHARTS[chart], "--model=m", "--adopt").stdout
    rendered = deployments.tritonctl("render", "-", stdin=text).stdout
    for manifests in (text, rendered):
        cluster.kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", stdin=manifests)
