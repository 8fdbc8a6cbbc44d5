"""Which of Triton's restriction flags a user may add, and what the real Triton makes of them."""

import re
from itertools import product

import pytest
import urllib3
from tritonclient.grpc import InferenceServerClient, InferenceServerException

from tests.stores.servers import Server, loopback
from triton_operator.api.server import EnvVar
from triton_operator.workloads import flags
from triton_sandbox import tritonserver_command

HTTP, GRPC = "--http-restricted-api", "--grpc-restricted-protocol"
NO_GRPC_CLIENTS = f"{GRPC}=inference:operator-key=$(TRITON_OPERATOR_KEY)"
ENV = [
    EnvVar.model_validate(each)
    for each in (
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "key"}}},
        {"name": "MAYBE", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "key", "optional": True}}},
        {"name": "PLAIN", "value": "$(TRITON_OPERATOR_KEY)"},
    )
]


def errors(*arguments):
    return list(flags.argument_errors(arguments, ENV))


def pod_with(*arguments):
    return {"spec": {"containers": [{"name": "triton", "args": flags.command_line(16, [], arguments)}]}}


def as_the_kubelet_expands(arguments, **env):
    def expand(match):
        return "$" if match[0] == "$$" else env.get(match[1], match[0])

    return [re.sub(r"\$\$|\$\(([^)]*)\)", expand, argument) for argument in arguments]


@pytest.mark.parametrize(
    "arguments",
    [
        [f"{HTTP}=inference,metadata,statistics,health,model-config:Api-Key=s3cret"],
        [HTTP, "inference:Authorization=Bearer $(KEY)", "--log-verbose=1"],
        ["--http-r=inference:a=s3cret", "--http-restr", "health:a=s3cret", "--grpc-re=inference:a=other"],
        [f"{GRPC}=inference:a=s3cret", f"{GRPC}=metadata,statistics:b=x=y:z"],
        [f"{HTTP}=inference:a=$(KEY)", NO_GRPC_CLIENTS],
    ],
)
def test_keys_for_the_clients_calls_are_allowed(arguments):
    assert errors(*arguments) == []


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ([f"{HTTP}=inference,trace,logging:a=s3cret"], "remove trace, logging from it"),
        (["--grpc-restr", "model-repository:a=s3cret"], "model-repository is already behind the operator's control"),
        ([f"{HTTP}=shared-memory:a=s3cret"], "already behind"),
        ([f"{GRPC}=inference,health:a=s3cret"], "readiness probe"),
        ([f"{GRPC}=model-config:a=s3cret"], "remove model-config"),
        ([f"{HTTP}=infer:a=s3cret"], "no group 'infer'; use inference"),
        ([f"{HTTP}=inference,:a=s3cret"], "no group ''"),
        ([f"{HTTP}=inference,inference:a=s3cret"], "named twice"),
        ([f"{HTTP}=inference:a=s3cret", "--http-r=inference:b=s3cret"], "named twice"),
        ([f"{GRPC}=inference:a=s3cret", f"{GRPC}=metadata:a=other"], "a header of its own"),
        ([HTTP], "GROUPS:HEADER=KEY"),
        ([f"{HTTP}=inference:s3cret"], "GROUPS:HEADER=KEY"),
        ([f"{HTTP}=inference:=s3cret"], "GROUPS:HEADER=KEY"),
        ([HTTP, "--model-control-mode=poll"], "GROUPS:HEADER=KEY"),
        ([f"{HTTP}=inference:$(KEY)=s3cret"], "could send its header"),
        ([f"{GRPC}=inference:Api-Key=s3cret"], "lower case"),
        ([f"{GRPC}=inference:key-bin=s3cret"], "-bin"),
        ([f"{GRPC}=inference:a=s3cret\n"], "printable ASCII"),
        ([f"{HTTP}=inference:a=s3cret "], "printable ASCII"),
        ([f"{GRPC}=inference:a=$(KEY)"], f"close it with {NO_GRPC_CLIENTS}"),
        ([f"{GRPC}=inference:operator-key=s3cret"], "the operator's; use your own"),
        ([f"{GRPC}=inference,statistics:operator-key=$(TRITON_OPERATOR_KEY)"], "the operator's; use your own"),
        ([f"{HTTP}=inference:a=$(TRITON_OPERATOR_KEY)"], "the operator's; use your own"),
        ([f"{HTTP}=inference:a=$(MISSING)"], "a variable MISSING from a secretKeyRef"),
        ([f"{HTTP}=inference:a=$(KEY)$(MAYBE)"], "a variable MAYBE from a secretKeyRef that is not optional"),
        ([f"{HTTP}=inference:a=$(PLAIN)"], "a variable PLAIN"),
        (["--grpc-r=inference:a=s3cret"], "whole name"),
        (["--allow-sagemaker=true"], "anybody load"),
    ],
)
def test_a_refusal_says_what_to_use_and_never_shows_the_key(arguments, says):
    ((_, message),) = errors(*arguments)
    assert says in message
    assert "s3cret" not in message


def test_the_connection_age_can_only_be_turned_off():
    assert errors("--grpc-max-connection-age=0") == []
    assert "--grpc-max-connection-age=0 is allowed" in errors("--grpc-max-connection-age=60000")[0][1]
    assert flags.value_of("grpc-max-connection-age", flags.command_line(8, [], ["--grpc-max-connection-age=0"])) == "0"


def test_an_error_has_the_position_of_its_flag():
    found = errors(HTTP, "inference:a=b", "--load-model=m", "--id=x", GRPC, "trace:a=b")
    assert [index for index, _ in found] == [2, 4]


def test_only_the_variables_in_a_key_are_expanded():
    users = ["--id=$(KEY)", HTTP, "inference:a=$$ $$(KEY) $(KEY)$", "--http-thread-count", "$(KEY)"]
    expanded = as_the_kubelet_expands(flags.command_line(0, [], users), KEY="k")
    assert f"{HTTP}=inference:a=$$ $k k$" in expanded
    assert expanded[-3:] == ["--id=$(KEY)", "--http-thread-count", "$(KEY)"]


def test_a_flag_without_its_value_cannot_swallow_a_restriction():
    line = flags.command_line(0, [], ["--id", NO_GRPC_CLIENTS])
    assert line.index(NO_GRPC_CLIENTS) < line.index("--id")


def test_the_grpc_keys_are_read_back_from_a_pod():
    pod = pod_with("--grpc-re", "inference:a=$$x$=:", f"{GRPC}=metadata:b=2", f"{HTTP}=inference:c=3")
    assert flags.grpc_keys(pod) == {"a": "$$x$=:", "b": "2"}
    assert flags.grpc_keys(pod_with(NO_GRPC_CLIENTS)) == flags.grpc_keys(pod_with()) == {}
    assert [flags.is_closed_to_grpc_clients(each) for each in (pod, pod_with(NO_GRPC_CLIENTS))] == [False, True]


def test_another_servers_restriction_loses_the_operators_groups():
    assert flags.without_control_groups(f"{HTTP}=trace,inference,logging:a=b:c") == f"{HTTP}=inference:a=b:c"
    assert flags.without_control_groups(f"{GRPC}=model-repository,shared-memory:a=b") is None


def test_a_profilers_server_keeps_only_the_operators_restrictions():
    serving = flags.command_line(16, [], [f"{GRPC}=inference:a=b", HTTP, "inference:a=$(KEY)", "--id=x"])
    assert flags.kept_for_profiling(serving) == flags.command_line(0, [], ["--id=x"])


class Triton(Server):
    """A real Triton with no models, and the command line of a server pod."""

    def __init__(self, folder, users):
        with loopback() as http, loopback() as grpc:
            self.http, self.grpc = http.getsockname()[1], grpc.getsockname()[1]
        line = as_the_kubelet_expands(flags.command_line(0, [], users)[1:], TRITON_OPERATOR_KEY="control", KEY="k")
        line += [f"--model-repository={folder}", "--allow-metrics=false", "--http-address=127.0.0.1"]
        line += ["--grpc-address=127.0.0.1", f"--http-port={self.http}", f"--grpc-port={self.grpc}"]
        command = tritonserver_command(line)
        super().__init__(command.argv, command.env, folder / "log")

    def _is_ready(self, port):
        return port == self.http  # It listens for gRPC first.

    def _connect(self):
        pass

    def allows_http(self, request, headers):
        method, path = request.split()
        return urllib3.request(method, self.url + path, body="{}", headers=headers).status != 403

    def allows_grpc(self, call, headers):
        with InferenceServerClient(f"127.0.0.1:{self.grpc}") as client:
            try:
                call(client, headers={f"triton-grpc-protocol-{name}": key for name, key in headers.items()})
            except InferenceServerException as error:
                assert "restricted" in str(error) or "UNAVAILABLE" not in error.status(), error  # noqa: PT017
                return "restricted" not in str(error)
        return True


CALLS = {
    "inference": ("POST /v2/models/m/infer", lambda client, **key: client.infer("m", [], **key)),
    "metadata": ("GET /v2", InferenceServerClient.get_server_metadata),
    "statistics": ("GET /v2/models/stats", InferenceServerClient.get_inference_statistics),
    "health": ("GET /v2/health/live", InferenceServerClient.is_server_live),
    "model-config": ("GET /v2/models/m/config", lambda client, **key: client.get_model_config("m", **key)),
    "model-repository": ("POST /v2/repository/index", InferenceServerClient.get_model_repository_index),
    "trace": ("GET /v2/trace/setting", InferenceServerClient.get_trace_settings),
    "logging": ("GET /v2/logging", InferenceServerClient.get_log_settings),
    "shared-memory": ("GET /v2/systemsharedmemory/status", InferenceServerClient.get_system_shared_memory_status),
}
CONTROL = {"model-repository", "trace", "logging", "shared-memory"}


@pytest.mark.triton
def test_triton_adds_the_users_keys_to_the_operators(tmp_path):
    users = [
        *("--http-r", "inference,metadata:a=Bearer $(KEY)", f"{HTTP}=statistics,health,model-config:b=$1"),
        *(NO_GRPC_CLIENTS, "--grpc-re=metadata,statistics:b=$1"),
    ]
    assert errors(*users) == []

    with Triton(tmp_path, users) as triton:

        def allowed(**headers):
            over_http = {group for group, (request, _) in CALLS.items() if triton.allows_http(request, headers)}
            return over_http, {group for group, (_, call) in CALLS.items() if triton.allows_grpc(call, headers)}

        agents = {"health", "model-config"}
        assert allowed() == allowed(a="Bearer $(KEY)", b="wrong") == (set(), agents)
        assert allowed(a="Bearer k") == ({"inference", "metadata"}, agents)
        assert allowed(b="$1") == (agents | {"statistics"}, agents | {"metadata", "statistics"})
        assert allowed(**{"operator-key": "control"}) == (CONTROL, CONTROL | agents | {"inference"})


@pytest.mark.triton
@pytest.mark.parametrize(("flag", "groups"), list(product([HTTP, GRPC], ["trace", "inference,inference", "infer"])))
def test_triton_would_exit_on_the_groups_that_are_refused(tmp_path, flag, groups):
    users = [f"{flag}={groups}:a=b"]
    assert errors(*users)
    with pytest.raises(AssertionError, match=r"in multiple config groups|unknown restricted"), Triton(tmp_path, users):
        pass
