import pytest

from triton_operator.agent.backends import Backends

DRAIN = 8


@pytest.mark.parametrize(
    ("looks", "died", "ended"),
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
def test_a_lasting_zombie_takes_the_pod_out_of_service_and_then_ends_triton(looks, died, ended, tmp_path):
    backends = Backends(tmp_path, DRAIN)
    for now, zombies in looks:
        (tmp_path / "boot.zombies").write_text(zombies.removesuffix(" trial"))
        verdict = backends.have_died("boot", now, on_trial=zombies.endswith("trial"))
    assert (verdict, (tmp_path / "boot.end").exists()) == (died, ended)
    assert not backends.have_died("next-boot", 99, on_trial=False)
