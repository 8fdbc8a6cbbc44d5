import pytest

from triton_operator.agent.backends import SIGHTINGS, Backends


def process(pid, state="S", region="a", birth=None, program="/opt/python/triton_python_backend_stub"):
    stat = f"{pid} (odd) name) {state} {'0 ' * 18}{birth or pid} 0\n"
    command = "" if state == "Z" else f"{program}\0/models/m/2/model.py\0region_{region}\0size\0"
    return f"==> /proc/{pid}/stat <==\n{stat}\n==> /proc/{pid}/cmdline <==\n{command}\n"


def lasting(*processes):
    return ["".join(processes)] * SIGHTINGS


@pytest.mark.parametrize(
    ("listings", "dead"),
    [
        ([process(5), *lasting(process(5, "Z"))], [5]),
        ([process(5), *lasting(process(5, "Z")), ""], []),
        ([process(5), *lasting(process(5, "Z"))[1:]], []),
        ([process(5) + process(6, region="b"), *lasting(process(5), process(6, "Z"))], [6]),
        ([process(10) + process(9), *lasting(process(9), process(10, "Z"))], []),
        ([process(5) + process(6), process(6), *lasting(process(6, "Z"))], []),
        ([process(5), *lasting(process(5, "Z", birth=99))], []),
        ([process(5, program="python3"), *lasting(process(5, "Z"))], []),
        (["==> /proc/5/stat <==\njunk"], []),
    ],
    ids=["dead", "collected", "ending", "one of two", "fork", "orphan", "pid used again", "no stub", "junk"],
)
def test_which_processes_count_as_dead(listings, dead, tmp_path):
    backends = Backends(tmp_path)
    for listing in listings:
        backends.note(listing)
    assert [(each.pid, stub.model, stub.version) for each, stub in backends.dead.items()] == [(n, "m", 2) for n in dead]
