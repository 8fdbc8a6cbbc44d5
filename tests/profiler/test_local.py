"""`tritonctl profile` on a real Triton of its own. The models sleep so long that a busy machine changes no verdict."""

import shutil
import signal
from pathlib import Path

import pytest
import yaml

from tests.cli import corpus
from tests.cluster.harness import eventually
from tests.cluster.models import manifest
from tests.profiler.sleeping_models import Curve, config, ensemble

pytestmark = pytest.mark.triton

SLOW = Curve(fixed=100, per_item=0)
CALL = "pb.InferenceRequest(model_name='slow', requested_output_names=[], inputs=requests[0].inputs()).exec()"
MANUAL = "okdimok+triton_model_analyzer/profile_config_manual.yaml"
MANUAL_HEADER = (
    "Model,Batch,Concurrency,Model Config Path,Instance Group,Satisfies Constraints,Throughput (infer/sec),"
    "p99 Latency (ms),Response Wait Time (ms),Client Send/Recv (ms),Server Queue time (ms),"
    "Server Compute Input time (ms),Server Compute Infer time (ms),Server Compute Output time (ms)"
)


def modes(*values, **parameters):
    swept = {"parameters": {"mode": {"string_value": list(values)}}}
    return {"m": {"model_config_parameters": swept, "parameters": parameters or {"concurrency": 1}}}


def processes_in(workdir):
    """The processes whose working directory is the user's."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            found += [link.parent.name] if link.readlink() == workdir.folder else []
        except OSError:
            continue
    return found


def test_nvidias_manual_example_runs_unchanged(workdir):
    shutil.copy(corpus.folder("analyzer") / MANUAL, workdir.folder / "job.yaml")
    repository = workdir.model("hifigan", Curve(2, 0).code(), config(instance_group=[{"kind": "KIND_GPU"}]))
    files = sorted(repository.rglob("*"))

    output = workdir.profile("--cpu")

    rows = workdir.rows("analyzer_export")
    assert ",".join(rows[0]) == MANUAL_HEADER
    assert sorted((row["Model Config Path"], row["Instance Group"], row["Concurrency"]) for row in rows) == [
        (f"hifigan_config_{name}", group, load)
        for name, group in (("0", "1:CPU"), ("1", "2:CPU"), ("default", "1:CPU"))
        for load in ("1", "16")
    ]
    assert all(float(row["Server Compute Infer time (ms)"]) >= 2 for row in rows)
    best = workdir.best("analyzer_export")["hifigan"]
    assert (best["variant"], str(best["concurrency"])) == (rows[0]["Model Config Path"], rows[0]["Concurrency"])
    assert "docker runs as local" in output
    assert "dynamic_batch_sizes" in output
    assert sorted(repository.rglob("*")) == files
    assert not any((workdir.folder / "scratch").iterdir())


def test_the_default_search_tunes_instances_and_batching_and_writes_the_manifest(workdir):
    workdir.model("m", SLOW.code())
    workdir.job(run_config_search_max_instance_count=2, run_config_search_max_model_batch_size=4)
    text = yaml.safe_dump(manifest({"m": {"source": {"uri": "s3://models/m"}}})).replace("  m:\n", "  m:  # ours\n")
    (workdir.folder / "web.yaml").write_text(text)

    workdir.profile("--write", "web.yaml")

    best, written = workdir.best()["m"], (workdir.folder / "web.yaml").read_text()
    overlay = yaml.safe_load(written)["spec"]["models"]["m"]["config"]
    assert overlay["instance_group"] == best["config"]["instance_group"] == [{"kind": "KIND_CPU", "count": 2}]
    assert (overlay["max_batch_size"], "dynamic_batching" in overlay) == (4, True)
    assert 40 < best["throughput"] < 84  # two instances, of which each can do 40
    assert [line for line in written.splitlines() if line in text.splitlines()] == text.splitlines()


def test_when_nothing_meets_the_constraints_it_shows_the_nearest(workdir):
    workdir.model("m", SLOW.code())
    workdir.job(profile_models="m", run_config_search_disable=True, concurrency=[1, 4], latency_budget=90)

    output = workdir.profile(code=1)

    assert "No variant meets the constraints. The nearest is m_config_default" in output
    assert "at concurrency 1. It does not meet: p99 Latency at most 90 ms" in output
    assert [(row["Concurrency"], row["Satisfies Constraints"]) for row in workdir.rows()] == [("1", "No"), ("4", "No")]
    assert workdir.best() == {}

    rows = workdir.rows()
    workdir.job(profile_models="m", ensemble_composing_models={"n": {"model_config_parameters": {"max_batch_size": 1}}})
    assert "variants of n, which is not a member" in workdir.profile(code=1)
    assert workdir.rows() == rows


def test_a_slow_model_gets_shorter_windows_and_a_winning_version_is_pointed_out(workdir):
    repository = workdir.model("m", Curve(150, 0).code())
    (repository / "m/2").mkdir()
    (repository / "m/2/model.py").write_text(Curve(450, 0).code())
    sweep = {"model_config_parameters": {"version_policy": {"specific": {"versions": [[1]]}}}}
    flags = {"measurement-request-count": 1000, "max-trials": 1}
    workdir.job(flags, profile_models={"m": sweep}, concurrency=1, perf_analyzer_timeout=12)

    assert "The winner is version 1" in workdir.profile()


def test_a_failing_variant_or_model_does_not_stop_the_others(workdir):
    on_load = 'assert self.mode != "unloadable", "no such mode"'
    on_batch = 'self.mode == "deadly" and os.kill(os.getppid(), signal.SIGKILL); assert self.mode != "failing", "sorry"'
    workdir.model("m", Curve().code(on_load, on_batch))
    workdir.model("broken", "import nothing_of_the_kind")
    workdir.job(profile_models={"broken": {}, "absent": {}} | modes("unloadable", "deadly", "failing", "fine"))

    output = workdir.profile(code=1)

    failures = [line for line in output.splitlines() if ") failed: " in line]
    for line, cause in zip(failures, ["no such mode", "the server died", "sorry"], strict=True):
        assert cause in line
    assert "nothing_of_the_kind" in output
    assert "there is no model absent" in output
    assert {row["Model Config Path"] for row in workdir.rows()} == {"m_config_default", "m_config_3"}
    assert list(workdir.best()) == ["m"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_an_interrupted_run_leaves_no_process_and_resumes(workdir, number):
    gate = workdir.folder / "gate"
    code = Curve().code(f'while self.mode == "b" and not os.path.exists("{gate}"): time.sleep(0.05)')
    workdir.model("m", code)
    workdir.job(profile_models=modes("a", "b"))
    with workdir.start() as process:
        next(line for line in process.stdout if "m_config_1" in line)
        assert len(processes_in(workdir)) > 2
        process.send_signal(number)
        process.communicate()
    assert process.returncode in (128 + number, -signal.SIGKILL)
    eventually(lambda: not processes_in(workdir), "the server and the load generator to end")
    gate.touch()

    assert "2 measurements are from an earlier run" in workdir.profile()
    assert len(workdir.rows()) == 3

    if number is signal.SIGTERM:
        workdir.model("m", code + "# retrained\n")
        assert "earlier run" not in workdir.profile()


def test_a_member_keeps_the_config_with_which_an_earlier_ensemble_was_confirmed(workdir):
    workdir.model("slow", SLOW.code(), config(max_batch_size=0))
    for name in ("first", "second"):
        workdir.model(name, None, ensemble("slow", max_batch_size=0))
    models = {"first": {"parameters": {"concurrency": 4}}, "second": {}, "slow": {}}
    workdir.job(profile_models=models, run_config_search_max_instance_count=2, concurrency=1)

    output = workdir.profile()

    best = workdir.best()
    configs = [best["first"]["members"]["slow"], best["second"]["members"]["slow"], best["slow"]["config"]]
    assert [each["instance_group"][0].get("count") for each in configs] == [2, 2, 2]
    assert output.count("The config of slow was not tuned again") == 2


def test_a_model_is_tuned_together_with_the_one_that_it_calls(workdir):
    workdir.model("slow", SLOW.code(), config(max_batch_size=0))
    workdir.model("caller", Curve(0, 0).code(on_batch=CALL), config(max_batch_size=0))
    workdir.job(bls_composing_models="slow", run_config_search_max_instance_count=2, concurrency=4)

    workdir.profile()

    best = workdir.best()["caller"]
    assert [each["instance_group"][0]["count"] for each in (best["config"], best["members"]["slow"])] == [2, 2]


def test_an_ensemble_gets_more_instances_of_its_slowest_member(workdir):
    unbatched = config(max_batch_size=0)
    workdir.model("slow", SLOW.code(), unbatched)
    workdir.model("quick", Curve(0, 0).code(), unbatched)
    workdir.model("both", None, ensemble("quick", "slow", max_batch_size=0))
    workdir.job(run_config_search_max_instance_count=2, run_config_search_max_concurrency=4)

    workdir.profile()

    ((name, best),) = workdir.best().items()
    counts = {member: each["instance_group"][0].get("count", 1) for member, each in best["members"].items()}
    assert (name, counts) == ("both", {"quick": 1, "slow": 2})
    assert best["throughput"] > 11  # more than one instance can do
