import pytest

from triton_operator.agent.start_script import StartScriptChannel

DRAIN = 8


@pytest.mark.parametrize(
    ("checks", "died", "ended"),
    [
        ([(0, "5"), (2, "5")], False, False),
        ([(0, "5"), (3, "5")], True, False),
        ([(0, "5"), (16, "5 6")], True, False),
        ([(0, "5"), (17, "5 6")], True, True),
        ([(0, "5"), (4, "5"), (17, "")], False, False),
        ([(0, "5"), (2, "6"), (4, "7")], False, False),
        ([(0, "5 trial"), (60, "5 trial")], False, False),
        ([(0, "5 trial"), (60, "5"), (62, "5")], False, False),
    ],
    ids=["ending", "dead", "draining", "drained", "collected", "one after another", "in a trial", "after a trial"],
)
def test_a_persistent_zombie_makes_the_pod_unready_and_then_restarts_triton(checks, died, ended, tmp_path):
    script = StartScriptChannel(tmp_path, DRAIN)
    for now, zombies in checks:
        (tmp_path / "boot.zombies").write_text(zombies.removesuffix(" trial"))
        verdict = script.check_backends("boot", now, in_trial=zombies.endswith("trial"))
    assert (verdict, (tmp_path / "boot.end").exists()) == (died, ended)
    assert not script.check_backends("next-boot", 99, in_trial=False)
