"""Random changes, failures and restarts. The fake cluster checks the promises at every tick of every rule."""

from dataclasses import replace

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.rollout.fake_cluster import FakeCluster
from tests.rollout.scenes import is_loading
from tests.rollout.wishes import BAD_IMAGES, IMAGES, MEMBER, UNLOADABLE, Model, Wish, behaviour

one_of = st.sampled_from

NAMES = one_of([MEMBER, MEMBER, "b"])
BEHAVIOURS = one_of(["works"] * 6 + ["wrong"] * 3 + ["slow", "raises", *UNLOADABLE])
ENSEMBLES = one_of([None, "pinned", "floating"])
PODS = st.integers(0, 3)
# Each rule runs the cluster for some ticks, or up to a delicate moment, at which the next rule then strikes.
MOMENTS = {
    "loading": is_loading,
    "assigned": lambda cluster: any(p.page and p.page.serial != p.assignment.serial for p in cluster.pods),
    "holding": lambda cluster: cluster.attempt and cluster.attempt.holding_since,
    "half replaced": lambda cluster: len({pod.template.id for pod in cluster.pods if pod.ready}) > 1,
    "going back": lambda cluster: cluster.attempt and cluster.attempt.failure,
    "at rest": lambda cluster: not cluster.status.is_true("Reconciling"),
}
TICKS = one_of([*MOMENTS, "loading", "at rest", 0, 1, 3, 6, 12])
LONGEST_WAIT = 20
STEPS = [
    [],
    [{"pods": 1, "hold": "5s"}],
    [{"pods": 1, "pause": True}],
    [{"pods": 1, "hold": "3s"}, {"pods": "50%", "pause": True}, {"pods": "100%"}],
]
POLICIES = st.fixed_dictionaries(
    {
        "strategy": one_of(["Auto", "Auto", "InPlace", "RollingUpdate"]),
        "steps": one_of(STEPS),
        "analysis": one_of([None, {"minRequests": 20}]),
        "keepOldVersion": one_of(["0s", "15s"]),
    }
)
PACES = one_of([{"maxSurge": s, "maxUnavailable": u} for s, u in [(1, 0), (2, 0), (1, 1), (0, 1)]])


class Rollouts(RuleBasedStateMachine):
    cluster = None
    failed = False
    edits = 0

    @initialize(
        replicas=st.integers(1, 3),
        gpus=one_of([9, 4, 3]),
        ensemble=ENSEMBLES,
        model=st.builds(Model, inline=one_of(["works 0", None]), checked=st.booleans()),
        policy=POLICIES,
        traffic=one_of([10, 0]),
        seed=st.integers(0, 999),
        ticks=one_of(["at rest", "at rest", "at rest", "loading", 0]),
    )
    def create(self, replicas, gpus, ensemble, model, policy, traffic, seed, ticks):
        wish = Wish({MEMBER: model}, ensemble, replicas=replicas, rollout=policy)
        self.cluster = FakeCluster(wish, gpus, seed)
        self.cluster.traffic, self.wishes = traffic, [wish]
        self.run(ticks)

    def run(self, ticks):
        self.failed = True
        for _ in range(LONGEST_WAIT if ticks in MOMENTS else ticks):
            self.cluster.tick()
            if ticks in MOMENTS and MOMENTS[ticks](self.cluster):
                break
        self.failed = False

    def ask(self, ticks, wish=None, **changes):
        self.cluster.ask(wish, **changes)
        self.wishes.append(self.cluster.wish)
        self.run(ticks)

    def change(self, ticks, name, **changes):
        self.ask(ticks, self.cluster.wish.with_model(name, **changes))

    def code(self, does):
        self.edits += 1
        return f"{does} {self.edits}"

    def pod(self, index):
        pods = self.cluster.pods
        return [pods[index % len(pods)]] if pods else []

    @rule(name=NAMES, version=st.integers(1, 3), does=BEHAVIOURS, checked=st.booleans(), ticks=TICKS)
    def release(self, name, version, does, checked, ticks):
        self.change(ticks, name, version=version, inline=self.code(does), checked=checked)

    @rule(does=BEHAVIOURS, ticks=TICKS)
    def release_next_version(self, does, ticks):
        self.change(ticks, MEMBER, version=self.cluster.wish.models[MEMBER].version + 1, inline=self.code(does))

    @rule(name=NAMES, does=BEHAVIOURS, ticks=TICKS)
    def edit_inline(self, name, does, ticks):
        self.change(ticks, name, inline=self.code(does))

    @rule(name=NAMES, version=one_of([1, 2, 2, 3, 4, 5]), ticks=TICKS)
    def take_from_claim(self, name, version, ticks):
        self.change(ticks, name, version=version, inline=None)

    @rule(name=NAMES, instances=st.integers(1, 3), warmed=st.booleans(), ticks=TICKS)
    def configure(self, name, instances, warmed, ticks):
        self.change(ticks, name, instances=instances, warmed=warmed)

    @rule(ticks=TICKS)
    def toggle_check(self, ticks):
        self.change(ticks, MEMBER, checked=not self.cluster.wish.models[MEMBER].checked)

    @rule(ticks=TICKS)
    def remove_model(self, ticks):
        self.ask(ticks, models={MEMBER: self.cluster.wish.models[MEMBER]})

    @rule(ensemble=ENSEMBLES, checked=st.booleans(), ticks=TICKS)
    def wire(self, ensemble, checked, ticks):
        self.ask(ticks, ensemble=ensemble, ensemble_checked=checked)

    @rule(image=one_of(IMAGES * 2 + BAD_IMAGES), ticks=TICKS)
    def change_image(self, image, ticks):
        self.ask(ticks, image=image)

    @rule(policy=POLICIES, pace=PACES, ticks=TICKS)
    def change_policy(self, policy, pace, ticks):
        self.ask(ticks, rollout=policy | pace)

    @rule(back=st.integers(2, 4), ticks=TICKS)
    def revert(self, back, ticks):
        self.ask(ticks, self.wishes[-back:][0])

    @rule(replicas=st.integers(0, 4), ticks=TICKS)
    def scale(self, replicas, ticks):
        self.ask(ticks, replicas=replicas)

    @rule(ticks=TICKS, idle=one_of([2, 50]), change=one_of([{"suspend": True}, {"replicas": 0}]))
    def interrupt(self, ticks, idle, change):
        wish = self.cluster.wish
        self.ask(idle, **change)
        self.ask(ticks, wish)

    @rule(ticks=TICKS)
    def promote_and_retry(self, ticks):
        self.cluster.promote()
        self.cluster.retry()
        self.run(ticks)

    @rule(index=PODS, ticks=TICKS)
    def delete_pod(self, index, ticks):
        for pod in self.pod(index):
            pod.leaving_since = self.cluster.now
        self.run(ticks)

    @rule(index=PODS, ticks=TICKS)
    def kill_triton(self, index, ticks):
        for pod in self.pod(index):
            pod.kill_triton()
        self.run(ticks)

    @rule(ticks=TICKS)
    def miss_answers(self, ticks):
        for pod in self.cluster.pods:
            pod.silent = 3
        self.run(ticks)

    @rule(writes=st.integers(1, 12), downtime=one_of([0, 0, 3, 60]))
    def crash_operator_soon(self, writes, downtime):
        self.cluster.crash_operator(writes, downtime)

    @rule(downtime=one_of([0, 0, 3, 60]), ticks=TICKS)
    def stop_operator(self, downtime, ticks):
        self.cluster.stop_operator(downtime)
        self.run(ticks)

    @rule(ticks=one_of([3, 6]))
    def keep_operator_busy(self, ticks):
        self.cluster.hold_passes(ticks)
        self.run(ticks - 1)

    @rule(ticks=one_of([10, 25, 60]), traffic=one_of([10, 0]))
    def wait(self, ticks, traffic):
        self.cluster.traffic = traffic
        self.run(ticks)

    def teardown(self):
        """Left alone, it comes to rest. And whatever came before, a sound spec can still be reached."""
        if self.cluster is None or self.failed:
            return
        cluster = self.cluster
        cluster.traffic = 0
        cluster.settle()

        wish = cluster.wish
        sound = {
            name: model if behaviour(model.code) == "works" else replace(model, inline="works 0")
            for name, model in wish.models.items()
        }
        image = wish.image if wish.image in IMAGES else IMAGES[0]
        cluster.deployment.gpus = 99
        cluster.ask(models=sound, image=image, suspend=False, replicas=wish.replicas or 1)
        cluster.retry()
        for _ in range(len(STEPS[-1]) + 1):
            cluster.settle()
            if not cluster.status.is_true("Paused"):
                break
            cluster.promote()
        assert cluster.reason == "Serving", cluster.status.conditions[0].message
        assert not [event for event in cluster.events if event.reason in FALSE_ALARMS]


# Nothing in this cluster is stuck without a cause, or out of reach for long.
FALSE_ALARMS = ("ProgressDeadlineExceeded", "Unreachable", "SourceMissing")

TestRollouts = Rollouts.TestCase
TestRollouts.settings = settings(
    max_examples=80,
    stateful_step_count=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
