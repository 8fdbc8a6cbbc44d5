"""`tritonctl import --from-deployment`: the repositories, their credentials, and the models in them."""

import pytest
import yaml

from tests.cli.commands import CODE, CONFIG, ensemble, model, tritonctl, write
from tests.cli.deployments import CHARTS, ON_PVC, deployment, from_bucket, from_secret, imported, named
from triton_operator.cli.import_.command import Options
from triton_operator.cli.import_.deployment import convert_deployment
from triton_operator.cli.import_.workload import Workload

EXPLICIT = ("--model-control-mode=explicit", "--load-model=m")
KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
REPOSITORY = ensemble("chain", "m") | model("m") | model("spare")


def at(path, *flags, **more):
    return deployment(f"--model-repository={path}", *(flags or EXPLICIT), **more)


def values(container):
    return {each["name"]: each.get("value") for each in container.get("env", [])}


def rendered_pod(result):
    objects = yaml.safe_load_all(tritonctl("render", "-", stdin=result.stdout).stdout)
    return next(each for each in objects if each["kind"] == "Deployment")["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("path", "mount", "uri"),
    [
        ("/models/", {}, "pvc://models/m"),
        ("/models", {"subPath": "team/a"}, "pvc://models/team/a/m"),
        ("/models/prod", {"subPath": "team"}, "pvc://models/team/prod/m"),
        ("/mnt/data/x/../repo", {"mountPath": "/mnt/data/"}, "pvc://models/repo/m"),
        ("./repo", {"mountPath": "/work"}, "pvc://models/repo/m"),
    ],
)
def test_a_repository_on_a_pvc(path, mount, uri):
    assert imported(at(path, volumeMounts=[ON_PVC | mount], workingDir="/work")).sources == {"m": {"uri": uri}}


def test_old_paths_go_on_working_and_the_pvc_is_one_volume():
    mounts = [ON_PVC | {"mountPath": "/mnt"}, ON_PVC | {"mountPath": "/cache", "subPath": "cache"}]
    pod = rendered_pod(imported(at("/mnt/repo", volumeMounts=mounts)))
    (claim,) = [each for each in pod["volumes"] if "persistentVolumeClaim" in each]
    assert claim["persistentVolumeClaim"] == {"claimName": "models", "readOnly": False}
    its = [each for each in pod["containers"][0]["volumeMounts"] if each["name"] == claim["name"]]
    assert {each["mountPath"]: each.get("readOnly") for each in its} == {
        "/claims/models": True,
        "/mnt": True,
        "/cache": None,
    }


def test_paths_that_cannot_go_on_working_are_listed():
    assert imported(at("/models/prod")).says("warning", "operator uses /models", "whole volume at /claims/models")
    result = imported(deployment(env=[{"name": "PYTHONPATH", "value": "/opt:/models/common"}]))
    assert result.says("warning", "PYTHONPATH names /models/common")


@pytest.mark.parametrize(("mode", "severity"), [("ReadWriteOnce", "warning"), ("ReadWriteOncePod", "error")])
def test_a_pvc_that_old_and_new_pods_may_not_share(mode, severity):
    claim = named("PersistentVolumeClaim", "models", spec={"accessModes": [mode]})
    assert imported([deployment(), claim], exit_code=int(severity == "error")).says(severity, f"models is {mode},")


@pytest.mark.parametrize("source", [{"nfs": {"server": "files", "path": "/srv"}}, {"hostPath": {"path": "/srv"}}])
def test_nfs_and_a_host_path_get_a_pvc(source):
    pod = {"volumes": [{"name": "repository", "persistentVolumeClaim": None, **source}]}
    result = imported(deployment(pod=pod), "-n", "ml")
    volume, claim, _ = result.documents
    assert source.items() <= volume["spec"].items()
    assert volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    assert (volume["spec"]["claimRef"], claim["spec"]["volumeName"]) == (claim["metadata"], volume["metadata"]["name"])
    assert result.sources == {"m": {"uri": f"pvc://{claim['metadata']['name']}/m"}}


def test_an_init_container_that_downloads_the_models_gives_way_to_the_agent():
    download = {
        "name": "download",
        "image": "aws-cli",
        "args": ["s3", "sync", "s3://bucket/models", "/out"],
        "env": [from_secret(key, "keys") for key in KEYS],
        "volumeMounts": [ON_PVC | {"mountPath": "/out"}],
    }
    empty = {"name": "repository", "persistentVolumeClaim": None, "emptyDir": {}}
    triton = deployment(pod={"initContainers": [download], "volumes": [empty]})
    assert imported(triton, exit_code=1).says("error", "emptyDir volume", "--uri", "names s3://bucket/models")
    result = imported(triton, "--uri=s3://bucket/models")
    assert result.sources == {"m": {"uri": "s3://bucket/models/m", "secretRef": {"name": "keys"}}}
    assert (result.pod, result.says("warning", "download is left out")) == ({}, True)


def test_models_in_the_image_need_a_uri_or_go_inline(tmp_path):
    triton = at("/opt/models", volumeMounts=None)
    assert imported(triton, exit_code=1).says("error", "/opt/models is in the image", "--uri")
    assert imported(triton, write(tmp_path, model("m"))).spec["models"]["m"]["files"] == {
        "1/model.py": {"inline": CODE}
    }


def test_what_is_mounted_inside_the_repository_goes_over_it(tmp_path):
    volumes = [
        {"name": "big", "persistentVolumeClaim": {"claimName": "big"}},
        {"name": "config", "configMap": {"name": "config"}},
    ]
    mounts = [
        ON_PVC,
        {"name": "big", "mountPath": "/models/spare", "subPath": "v2"},
        {"name": "config", "mountPath": "/models/m/config.pbtxt", "subPath": "m.pbtxt"},
    ]
    text = CONFIG + "max_batch_size: 4"
    objects = [at("/models", "--id=1", volumeMounts=mounts, pod={"volumes": volumes})]
    objects.append(named("ConfigMap", "config", data={"m.pbtxt": text, "other": ""}))
    for arguments in (["--model=m", "--model=spare"], [write(tmp_path, model("m") | model("spare"))]):
        result = imported(objects, *arguments)
        assert result.spec["models"]["m"] == {
            "source": {"uri": "pvc://models/m"},
            "files": {"config.pbtxt": {"inline": text}},
        }
        assert (result.sources["spare"], result.pod) == ({"uri": "pvc://big/v2"}, {})
    assert imported(objects[0], "--model=m", exit_code=1).says("error", "config.pbtxt is in the repository")


def test_a_repository_in_a_config_map_goes_inline():
    items = [{"key": "config", "path": "m/config.pbtxt"}, {"key": "code", "path": "m/1/model.py"}]
    volume = {"name": "repository", "persistentVolumeClaim": None, "configMap": {"name": "files", "items": items}}
    objects = [at("/models", "--id=1", pod={"volumes": [volume]})]
    objects.append(named("ConfigMap", "files", data={"config": CONFIG, "code": CODE}))
    files = {"config.pbtxt": {"inline": CONFIG}, "1/model.py": {"inline": CODE}}
    assert imported(objects).spec["models"] == {"m": {"files": files}}
    assert imported(objects, "--model=other", exit_code=1).says("error", "nothing shows where other is")


@pytest.mark.parametrize(
    ("path", "uri", "env"),
    [
        ("s3://bucket/a/b/", "s3://bucket/a/b/m", {}),
        ("s3://minio.ml:9000/bucket/a", "s3://bucket/a/m", {"AWS_ENDPOINT_URL": "http://minio.ml:9000"}),
        ("s3://https://ceph:443/bucket", "s3://bucket/m", {"AWS_ENDPOINT_URL": "https://ceph:443"}),
        ("gs://bucket", "gs://bucket/m", {}),
        ("as://account/container/a", "az://container/a/m", {"AZURE_STORAGE_ACCOUNT": "account"}),
        ("as://account.blob.core.windows.net/container", "az://container/m", {"AZURE_STORAGE_ACCOUNT": "account"}),
    ],
)
def test_a_repository_in_a_bucket(path, uri, env):
    result = imported(from_bucket(path))
    assert (result.sources, values(result.container("agent"))) == ({"m": {"uri": uri}}, env)


def test_credentials_leave_tritons_container_and_settings_reach_the_agent():
    settings = [{"name": "AWS_DEFAULT_REGION", "value": "eu-west-1"}, {"name": "https_proxy", "value": "http://proxy"}]
    result = imported(from_bucket("s3://bucket", env=[*(from_secret(key, "keys") for key in KEYS), *settings]))
    assert result.sources["m"]["secretRef"] == {"name": "keys"}
    assert result.server["env"] == result.container("agent")["env"] == settings
    assert result.says("warning", "Triton no longer gets", *KEYS)


def test_keys_of_other_names_go_to_the_agent_as_variables():
    result = imported(CHARTS["oci"], "--model=m")
    assert all(
        from_secret(key, "oci-credentials", key.replace("AWS", "OCI")) in result.container("agent")["env"]
        for key in KEYS
    )
    assert not values(result.server).keys() & set(KEYS)


def test_credentials_in_plain_text_are_replaced_by_a_secret():
    triton = from_bucket("s3://bucket", env=[{"name": key, "value": "hunter2"} for key in KEYS])
    result = imported(triton)
    assert values(result.container("agent")) == dict.fromkeys(KEYS, "hunter2")
    assert (result.says("warning", "as text", "--secret"), "hunter2" in result.stderr) == (True, False)
    assert "hunter2" not in imported(triton, "--secret=keys").stdout


def test_credentials_from_whole_secrets():
    one, two = ({"secretRef": {"name": name}} for name in ("one", "two"))
    assert imported(from_bucket("s3://bucket", envFrom=[one])).sources["m"]["secretRef"] == {"name": "one"}
    result = imported(from_bucket("s3://bucket", envFrom=[one, two]))
    assert result.container("agent")["envFrom"] == result.container("triton")["envFrom"] == [one, two]


def test_googles_key_file_becomes_a_secret_ref():
    env = [{"name": "GOOGLE_APPLICATION_CREDENTIALS", "value": "/secret/key.json"}]
    pod, mounts = (
        {"volumes": [{"name": "key", "secret": {"secretName": "gcp"}}]},
        [{"name": "key", "mountPath": "/secret"}],
    )
    result = imported(from_bucket("gs://bucket", env=env, pod=pod, volumeMounts=mounts))
    assert (result.sources["m"]["secretRef"], list(result.server)) == ({"name": "gcp"}, ["image"])
    assert imported(from_bucket("gs://bucket", env=env), exit_code=1).says("error", "--secret")


def test_credentials_that_the_agent_cannot_read_need_a_secret():
    triton = from_bucket("s3://bucket", env=[{"name": "TRITON_CLOUD_CREDENTIAL_PATH", "value": "/cloud.json"}])
    assert imported(triton, exit_code=1).says("error", "TRITON_CLOUD_CREDENTIAL_PATH", "--secret")
    assert imported(triton, "--secret=keys").sources["m"]["secretRef"] == {"name": "keys"}


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (("--model-control-mode=none",), ["chain", "m", "spare"]),
        (("--model-control-mode=explicit", "--load-model=*"), ["chain", "m", "spare"]),
        (("--model-control-mode=explicit",), ["chain", "m", "spare"]),
        (("--model-control-mode=explicit", "--load-model=chain"), ["chain", "m"]),
    ],
)
def test_a_local_copy_supplies_the_models_and_their_configs(tmp_path, flags, names):
    result = imported(at("/models", *flags), write(tmp_path, REPOSITORY))
    assert result.sources == {name: {"uri": f"pvc://models/{name}"} for name in names}
    assert result.spec["models"]["m"]["config"]["backend"] == "python"
    assert result.says("warning", "also has spare") == ("spare" not in names)


def test_a_local_copy_is_linted_against_the_pods_gpus(tmp_path):
    write(tmp_path, model("m", CONFIG + "instance_group { kind: KIND_GPU }"))
    imported(deployment(resources={"limits": {"nvidia.com/gpu": 1}}), tmp_path)
    result = tritonctl("import", tmp_path, "--from-deployment=-", stdin=yaml.safe_dump(deployment()))
    assert (result.exit_code, "m/config.pbtxt:4: error" in result.stderr) == (1, True)


def test_the_servers_decide_over_a_local_copy_that_differs(tmp_path):
    write(tmp_path, REPOSITORY | {"m/2/model.py": CODE})
    workload = Workload(at("/models", "--id=1"), [], "triton")
    (manifest,) = convert_deployment(workload, {"m": {"1"}, "newer": {"1"}}, Options(paths=[tmp_path]))
    assert {name: "config" in spec for name, spec in manifest["spec"]["models"].items()} == {"m": True, "newer": False}
    messages = "\n".join(each.message for each in workload.diagnostics)
    assert all(text in messages for text in ("lacks newer", "also has chain, spare", "have version 1 of m"))


def test_an_environment_at_the_repositorys_old_path_goes_with_the_model(tmp_path):
    config = CONFIG + 'parameters { key: "EXECUTION_ENV_PATH" value { string_value: "/mnt/all/env.tar.gz" } }'
    write(tmp_path, model("m", config) | {"env.tar.gz": b"\x1f\x8b" * 500})
    spec = imported(at("/mnt/all", volumeMounts=None), tmp_path, "--uri=s3://b", "--secret=keys").spec["models"]["m"]
    ((path, file),) = spec["files"].items()
    assert file == {"uri": "s3://b/env.tar.gz", "secretRef": {"name": "keys"}}
    assert spec["config"]["parameters"]["EXECUTION_ENV_PATH"]["string_value"] == f"$$TRITON_MODEL_DIRECTORY/{path}"


def test_code_may_use_an_old_path_only_while_that_stays_mounted(tmp_path):
    write(tmp_path, model("m") | {"m/1/model.py": CODE + 'open("/mnt/all/m/words.txt")', "m/words.txt": "a"})
    triton = at("/mnt/all", volumeMounts=[ON_PVC | {"mountPath": "/mnt"}])
    assert "old-path" not in imported(triton, tmp_path).stderr
    assert imported(triton, tmp_path, "--uri=s3://b", exit_code=1).says("error", "old-path")


def test_a_named_config_needs_a_local_copy(tmp_path):
    triton = at("/models", *EXPLICIT, "--model-config-name=big")
    assert imported(triton, exit_code=1).says("error", "configs/big.pbtxt")
    write(tmp_path, model("m") | {"m/configs/big.pbtxt": CONFIG + "max_batch_size: 64"})
    assert imported(triton, tmp_path).spec["models"]["m"]["config"]["max_batch_size"] == 64


def test_several_repositories_need_a_copy_of_each(tmp_path):
    triton = at("/models", "--model-store", "s3://bucket", env=[from_secret(key, "keys") for key in KEYS])
    assert imported(triton, "--model=m", exit_code=1).says("error", "which of pvc://models, s3://bucket has")
    first, second = write(tmp_path / "a", ensemble("chain", "m")), write(tmp_path / "b", model("m"))
    assert imported(triton, first, second).sources == {
        "chain": {"uri": "pvc://models/chain"},
        "m": {"uri": "s3://bucket/m", "secretRef": {"name": "keys"}},
    }
    assert tritonctl("import", first, "--from-deployment=-", stdin=yaml.safe_dump(triton)).exit_code == 2


def test_the_agent_gets_the_variables_that_its_own_refer_to():
    values = {"ZONE": "a", "OTHER": "b", "HOST": "minio.$(ZONE)", "AWS_ENDPOINT_URL": "http://$(HOST):9000"}
    result = imported(from_bucket("s3://b", env=[{"name": name, "value": value} for name, value in values.items()]))
    assert [each["name"] for each in result.container("agent")["env"]] == ["ZONE", "HOST", "AWS_ENDPOINT_URL"]


def test_a_private_certificate_authority_is_listed():
    result = imported(from_bucket("s3://b", env=[{"name": "AWS_CA_BUNDLE", "value": "/certs/ca.pem"}]))
    assert result.says("warning", "AWS_CA_BUNDLE", "ca.crt")


def test_a_secret_is_used_for_hugging_face_too():
    result = imported(deployment(), "--uri", "hf://org/models@main", "--secret", "token")
    assert result.sources["m"]["secretRef"] == {"name": "token"}
