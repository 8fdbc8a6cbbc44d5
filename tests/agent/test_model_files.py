"""The route by which the controller gets a check's files."""

import asyncio
import os
import threading

import pytest

from tests.cluster.models import check, code, config
from tests.revisions.building import resource
from triton_operator.agent.web import StatusServer
from triton_operator.controller import pod_http
from triton_operator.controller.context import NotFoundError
from triton_operator.protocol import model_files
from triton_operator.protocol.manifest import CONTROL_KEY
from triton_operator.protocol.model_files import signed_url
from triton_operator.revisions import trial
from triton_operator.revisions.layouts import layout_of
from triton_operator.triton.client import UnreachableError

KEY = "c0ffee"
ODD = "checks/größe 1+?&=;#%2e.bin"


def spec(name, **more):
    return {"source": {"uri": f"pvc://models/{name}"}, "config": config(**more), "checks": [check(2)]}


@pytest.fixture
def get(pod):
    """Of a pod that serves m and n, and tries a new m under the name `get.hidden`."""
    pod.write(
        {"m/1/model.py": code(2), f"m/{ODD}": "sample", "m/empty": "", "m/1/linked": "weights", "n/1/model.py": code(3)}
    )
    good = pod.serve({"m": spec("m"), "n": spec("n")})
    changed = {"m": spec("m", max_batch_size=4), "n": spec("n")}
    candidate = pod.resolve(changed, good)
    tried = trial.on_serving_pod(resource(changed).spec, candidate, good, layout_of(good))
    pod.publish(good, candidate, layouts=[tried.rendered])
    pod.data[CONTROL_KEY] = KEY
    pod.lay_out(tried.rendered.layout)

    with StatusServer(0, pod.agent, None, pod.volumes.pvcs) as web:
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()

        async def fetch(url):
            async with pod_http.session() as http:
                return await pod_http.get(http, f"http://127.0.0.1:{web.socket.getsockname()[1]}{url}", 60, 100)

        def get(url):
            try:
                return asyncio.run(fetch(url))
            except UnreachableError as error:
                return 404 if isinstance(error, NotFoundError) else int(str(error).rpartition("status ")[2])

        get.hidden = tried.unload[0]
        yield get
        web.shutdown()


def test_a_signed_request_gets_the_file_up_to_the_limit(get, monkeypatch):
    assert get(signed_url(KEY, "m", ODD)) == get(signed_url(KEY, get.hidden, ODD)) == b"sample"
    assert get(signed_url(KEY, "m", "empty")) == get(model_files.FILES_PATH) == b""
    monkeypatch.setattr(model_files, "MAX_BYTES", 3)
    assert get(signed_url(KEY, "m", ODD)) == b"sam"


def test_no_other_request_gets_one(get, pod):
    signed = signed_url(KEY, "m", "empty")
    others = [
        signed.partition("&signature")[0],
        signed.replace("empty", "1%2Fmodel.py"),
        signed.replace("model=m", "model=n"),
        f"{signed}&path=1%2Fmodel.py",
        signed_url("another", "m", "empty"),
        "/v1/files/m/empty",
    ]
    assert set(map(get, others)) == {403}
    pod.agent.reader.control_key = ""
    assert get(signed_url("", "m", "empty")) == 403


def test_a_path_cannot_leave_the_models_folder(get):
    paths = ["absent", "checks", "", "../n/1/model.py", "1/../../n/config.pbtxt", "/proc/self/environ", "a\0b"]
    assert {get(signed_url(KEY, "m", path)) for path in paths} == {404}
    assert {get(signed_url(KEY, model, "m/empty")) for model in ("", ".", "../models")} == {404}


def test_a_file_on_a_pvc_that_becomes_a_link_or_a_pipe_is_not_served(get, pod):
    assert get(signed_url(KEY, "m", "1/linked")) == b"weights"
    pod.mount_secret({"token": "secret"})
    (file := pod.pvc / "m/1/linked").unlink()
    file.symlink_to(pod.volumes.secrets / "keys/..data/token")
    assert (pod.models / "m/1/linked").read_text() == "secret"
    assert get(signed_url(KEY, "m", "1/linked")) == 404
    file.unlink()
    os.mkfifo(file)
    assert get(signed_url(KEY, "m", "1/linked")) == 404
