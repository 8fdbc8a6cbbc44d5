"""A fake server pod and its kubelet, which starts the containers, refreshes the volume late, and probes readiness."""

import base64

from tests.fakes.agent import FakeAgent
from tests.fakes.orders import FakeInputs
from tests.fakes.sharing import FakeSharing
from tests.fakes.triton import FakeTriton
from triton_operator.agent.watchdog import UNREADY_AFTER
from triton_operator.api import names
from triton_operator.api.base import seconds, timestamp
from triton_operator.kube.kinds import CONFIG_MAP, POD, SECRET
from triton_operator.protocol.agent_status import PYTHON_PROCESS_DIED, UNRESPONSIVE, ServerFault
from triton_operator.protocol.manifest import CONTROL_KEY, Assignment

# Delays in seconds. Where there are several, a cluster with a seed chooses among them.
MOUNT_DELAYS = (0, 0, 0.5, 2)  # from scheduling to the start of the agent
START_DELAYS = (0.5, 1, 2)  # of Triton's container
SYNC_DELAYS = (*[0.01] * 10, 1, 3, 60)  # from a change of the pod's annotations to its volume
SYNC_PERIOD = 20
STALE_SYNCS = (*[False] * 9, True)  # whether a sync still finds the ConfigMap of the last one
MAX_STALE_SYNCS = 2  # in a row
LOST_ORDERS = (*[False] * 5, True)
READY_DELAYS = (0, 0.2, 1)
NODE_MONITOR_GRACE = 50
UNREADY_DELAY = 4  # Several probes must fail.

OLD_VERSIONS = {"old": "2.48.0", "oldest": "2.49.0"}  # by image
OLDER_AGENT = "agent:0"  # the image whose agent neither shares nor takes direct orders
WITHOUT_A_GPU = "newer-cuda"  # the image whose Triton finds none
SLOW_PULLS = {"large": 200, "endless": 10**6}  # by image

NO_GPU = (
    "0/3 nodes are available: 3 Insufficient nvidia.com/gpu. preemption: 0/3 nodes are available:"
    " 3 No preemption victims found for incoming pod."
)


class FakePod:
    """One pod of a Deployment. `agent` and `triton` are None while those containers do not run."""

    def __init__(self, api, clock, body, replica_set, address, store, find_agent):
        self._api, self._clock, self._store, self._find_agent = api, clock, store, find_agent
        self.is_frozen = self.hangs_at_start = self.was_damaged = False
        self._gates, self._ready_changed_at = body["spec"].get("readinessGates"), clock.wall_time()
        self.body, self.replica_set, self.address = body, replica_set, address
        metadata, container = body["metadata"], body["spec"]["containers"][0]
        self.name, self.namespace, self.labels = metadata["name"], metadata["namespace"], metadata["labels"]
        self.image, self.template_id = container["image"], self.labels[names.TEMPLATE]
        self.agent = self.triton = None
        self.is_scheduled = self.is_evicted = self.is_terminating = False
        self.healthy = False  # whether a readiness probe would pass now
        self.ready = False  # whether the pod takes traffic
        self.silent_until = {}  # by port
        self.connections, self.streamed_at = [], None  # A test sets the open calls, and the time of a stream's event.
        self._timers, self._annotations, self._volume_held_until = {}, metadata.get("annotations"), 0
        self._stale_syncs, self._inputs, self._orders_lost_until = 0, None, 0
        self.pull_errors = []  # A test sets these: the reasons for which Triton's container waits, and for how long.
        self.pull_time = SLOW_PULLS.get(self.image, 0)
        self._start_time, self.is_lost = timestamp(clock.wall_time(), "seconds"), False
        self._boots, self._last_exit, self._agent_started_at = 0, None, None
        self._container_state = {"waiting": {"reason": "PodInitializing"}}

    def __repr__(self):
        return f"<pod {self.name}>"

    @property
    def is_active(self):
        return not (self.is_terminating or self.is_evicted)

    @property
    def uses_gpu(self):
        return self.is_scheduled and not (self.is_evicted or self.is_lost)

    @property
    def assignment(self):
        return Assignment.model_validate_json((self._annotations or {}).get(names.ASSIGNMENT, "{}"))

    # Faults that a test can inject.

    def delete(self):
        self._api.delete(POD, self.name, self.namespace)

    def evict(self, message="The node was low on resource: memory."):
        self.is_evicted = True
        self._stop()
        self._set_status({"phase": "Failed", "reason": "Evicted", "message": message})

    def lose_node(self):
        """It is silent at once, and unready when Kubernetes notices. Once deleted, it stays Terminating."""

        def notice():
            conditions = [{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": str(was_ready)}]
            self.ready = False
            self._set_status(self.body["status"] | {"conditions": conditions})

        was_ready, self.is_lost = self.ready, True
        self._stop()
        self.ready = was_ready
        self.silence(10**6, (names.AGENT_PORT, names.GRPC_PORT))
        self._after("lost", NODE_MONITOR_GRACE, notice)

    def kill_triton(self, reason="Error"):
        if self.triton:
            self.triton.kill()
            self._exit(reason)
            self._after("triton", self._clock.choose(START_DELAYS), self._start_triton)

    def freeze_triton(self, *, has_watchdog=True):
        """It answers nothing, until the watchdog or a test kills it."""
        if self.triton and self.agent.watchdog:
            self.is_frozen = self.triton.is_silent = self.was_damaged = True
            self._probe()
            if has_watchdog and (limit := seconds(self.agent.watchdog.unresponsive_after)):
                self._restart_by_watchdog(limit, ServerFault(reason=UNRESPONSIVE, cause="no health call was answered"))

    def kill_python_process(self):
        """The agent fails the readiness probe, and restarts Triton when the pod has left its Service."""
        self.agent.fault, self.was_damaged = PYTHON_PROCESS_DIED, True
        self._probe()
        self._restart_by_watchdog(UNREADY_AFTER + self._drain(), PYTHON_PROCESS_DIED)

    def hang_in_start(self):
        """Triton is restarted, and from then on never finishes loading its models."""
        self.hangs_at_start = self.was_damaged = True
        self.kill_triton()

    def hang_in_a_request(self, model, *, has_queue=True):
        if self.triton and model in self.triton.ready_models():
            self.was_damaged = True
            self.triton.hang_in_a_request(model, has_queue=has_queue)

    def open_readiness_gates(self):
        self._gates = None
        self._probe()

    def silence(self, duration, ports=(names.GRPC_PORT,)):
        """The operator's calls to these ports wait for so long, or time out. The kubelet's probes still pass."""
        self.silent_until |= dict.fromkeys(ports, self._clock.now + duration)

    def hold_volume(self, duration, *, gets_orders=False):
        """The kubelet refreshes the volume only after so many seconds."""
        self._volume_held_until = self._clock.now + duration
        self.lose_orders(0 if gets_orders else duration)

    def miss_refresh(self):
        """The kubelet does nothing about the change of the annotation that has just been made."""
        self._cancel("volume")
        self._after("volume", SYNC_PERIOD, self._sync_volume)

    def lose_orders(self, duration):
        self._orders_lost_until = self._clock.now + duration

    def post(self, url, body):
        """Returns the assignment of the order that the agent has taken, or None."""
        if self.agent is None or self._clock.now < self._orders_lost_until or self._clock.choose(LOST_ORDERS):
            return None
        if assignment := self._inputs.post(url, body):
            self._after("agent", 0, self._follow)
        return assignment

    # The scheduler and the kubelet.

    def schedule(self, *, fits):
        if fits:
            self.is_scheduled = True
            self._after("volume", self._clock.choose(MOUNT_DELAYS), self._sync_volume)
            self._report()
        else:
            condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": NO_GPU}
            self._set_status({"phase": "Pending", "conditions": [condition]})

    def on_update(self, body):
        self.body = body
        if body is None:
            self.is_terminating = True
            self._stop()
        elif "deletionTimestamp" in body["metadata"] and not self.is_terminating:
            self.is_terminating = True
            if not self.is_lost:
                self._after(
                    "delete", self._drain(), lambda: self._api.delete(POD, self.name, self.namespace, force=True)
                )
        elif (annotations := body["metadata"].get("annotations")) != self._annotations:
            self._annotations = annotations
            if self.agent:
                self._after("volume", self._clock.choose(SYNC_DELAYS), self._sync_volume)

    def _restart_by_watchdog(self, delay, fault):
        def restart():
            self.agent.restarts.append(fault)
            self.kill_triton()

        self._after("watchdog", delay, restart)

    def _drain(self):
        command = self.body["spec"]["initContainers"][0]["command"]
        return next(seconds(f"{each.partition('=')[2]}s") for each in command if each.startswith("--drain="))

    def _after(self, name, delay, callback):
        """There is one timer of each name, and the earlier one wins."""
        if timer := self._timers.get(name):
            if timer.when <= self._clock.now + delay:
                return
            timer.cancel()

        def fire():
            del self._timers[name]
            callback()

        self._timers[name] = self._clock.call_later(delay, fire)

    def _cancel(self, name):
        if timer := self._timers.pop(name, None):
            timer.cancel()

    def _stop(self):
        for name in list(self._timers):
            self._cancel(name)
        if self.triton:
            self.triton.kill()
        self.agent = self.triton = None
        self.ready = self.healthy = False

    def _read_secret(self):
        secret = self._api.get(SECRET, names.control_secret(self.labels[names.NAME]), self.namespace) or {}
        return {key: base64.b64decode(value).decode() for key, value in secret.get("data", {}).items()}

    def _sync_volume(self):
        if (held := self._volume_held_until - self._clock.now) > 1e-6:
            self._after("volume", held, self._sync_volume)
            return
        config_map = self._api.get(CONFIG_MAP, names.config_map(self.labels[names.NAME]), self.namespace)
        self._after("volume", SYNC_PERIOD if config_map else 1, self._sync_volume)
        if config_map is None:
            return
        is_stale = self.agent and self._stale_syncs < MAX_STALE_SYNCS and self._clock.choose(STALE_SYNCS)
        self._stale_syncs = self._stale_syncs + 1 if is_stale else 0
        if self.agent is None:
            self._start_agent()
        files = self._inputs.files if is_stale else config_map["data"]
        self._inputs.refresh(files, self._read_secret(), (self._annotations or {}).get(names.ASSIGNMENT, ""))
        self._follow()

    def _start_agent(self):
        volumes = self.body["spec"]["volumes"]
        pvcs = {each["persistentVolumeClaim"]["claimName"] for each in volumes if "persistentVolumeClaim" in each}
        is_newer = self.body["spec"]["initContainers"][0]["image"] != OLDER_AGENT
        sharing = FakeSharing(self._clock, self._store, self.address, self._find_agent, is_enabled=is_newer)
        self.agent = FakeAgent(self.name, self.template_id, pvcs, self._store, sharing)
        self._inputs = FakeInputs(self.agent, self.body["metadata"]["uid"], takes_orders=is_newer)
        self._agent_started_at = timestamp(self._clock.wall_time(), "seconds")
        self._after("triton", self._clock.choose(START_DELAYS), self._start_triton)

    def _start_triton(self):
        key, boot = self._read_secret().get(CONTROL_KEY), f"boot-{self._boots + 1}"
        if self.pull_time:
            self._after("triton", self.pull_time, self._start_triton)
            self.pull_time = 0
        elif self.pull_errors:
            reason, duration = self.pull_errors.pop(0)
            self._set_waiting(reason, "connection reset")
            self._after("triton", duration, self._start_triton)
        elif self.image == "missing":
            self._set_waiting("ImagePullBackOff", "not found")
        elif self.image == "exits":
            self._exit("Error")
            self._set_waiting("CrashLoopBackOff", "back-off 20s restarting failed container=triton")
        elif key is None:
            secret = names.control_secret(self.labels[names.NAME])
            self._set_waiting("CreateContainerConfigError", f'secret "{secret}" not found')
            self._after("triton", 1, self._start_triton)
        elif not self.agent.prepare_start(boot):
            self._after("triton", 1, self._start_triton)
        else:
            self._boots += 1
            self.triton = FakeTriton(self._clock, self.agent.read_model, key, self._probe, self.kill_triton, self._log)
            self.triton.version = OLD_VERSIONS.get(self.image, self.triton.version)
            self.triton.finds_gpu = self.image != WITHOUT_A_GPU
            self.triton.is_silent = self.hangs_at_start and bool(self.agent.layout.folders)
            if not self.triton.is_silent:
                self._load_at_start()
            self._container_state = {"running": {"startedAt": timestamp(self._clock.wall_time(), "seconds")}}
            self._follow()

    def _load_at_start(self):
        """Triton loads the models on its command line in any order, so the worst is taken: callers come first."""
        at_once = [folder.name for folder in self.agent.layout.folders if folder.name not in self.agent.to_load]
        errors = [self.triton.load(name) for name in [*reversed(at_once), *self.agent.to_load]]
        assert not any(errors), f"{self.name} started on models that do not load: {errors}"
        self.agent.to_load = []

    def _set_waiting(self, reason, message):
        self._container_state = {"waiting": {"reason": reason, "message": message}}
        self._report()

    def _exit(self, reason):
        self._last_exit = {"terminated": {"exitCode": 137 if reason == "OOMKilled" else 1, "reason": reason}}
        self.triton, self._container_state = None, self._last_exit
        self._ready_changed_at = self._clock.wall_time() if self.ready else self._ready_changed_at
        self.ready = self.healthy = self.is_frozen = False
        self._cancel("probe")
        self._cancel("watchdog")
        self._report()

    def _log(self, line):
        self._api.logs[self.name] = f"{self._api.logs.get(self.name, '')}{line}\n"

    def _follow(self):
        if (again := self.agent.follow(self.triton)) is not None:
            self._after("agent", again, self._follow)
        self._probe()

    def _probe(self):
        self.healthy = self.agent.is_ready(self.triton) and not self._gates
        if self.healthy == self.ready:
            self._cancel("probe")
        else:
            self._after("probe", self._clock.choose(READY_DELAYS) if self.healthy else UNREADY_DELAY, self._set_ready)
        self._report()

    def _set_ready(self):
        self.ready, self._ready_changed_at = self.healthy, self._clock.wall_time()
        self._report()

    def _report(self):
        agent_state = {"running": {"startedAt": self._agent_started_at}} if self.agent else self._container_state
        last_state = self._last_exit if self._last_exit and self._last_exit is not self._container_state else {}
        triton = {"name": names.TRITON, "image": self.image, "state": self._container_state, "lastState": last_state}
        ready = {
            "type": "Ready",
            "status": str(self.ready),
            "lastTransitionTime": timestamp(self._ready_changed_at, "seconds"),
        }
        if self._gates:
            ready["message"] = (
                f'corresponding condition of pod readiness gate "{self._gates[0]["conditionType"]}" does not exist.'
            )
        status = {
            "phase": "Running" if self._boots else "Pending",
            "podIP": self.address,
            "startTime": self._start_time,
            "conditions": [{"type": "PodScheduled", "status": "True"}, ready],
            "initContainerStatuses": [
                {"name": names.AGENT, "image": "agent", "state": agent_state, "started": bool(self.agent)}
            ],
            "containerStatuses": [triton | {"restartCount": max(self._boots - 1, 0)}],
        }
        self._set_status(status)

    def _set_status(self, status):
        if status != self.body["status"]:
            self._api.update(POD, self.body | {"status": status})
