"""Maps the node's user and group ids to the host's.

Pods run as many users, so one id is not enough: root keeps every id that it has, and anyone else
borrows the subordinate range that the system set aside for them.
"""

import os
import pwd
from pathlib import Path
from typing import NamedTuple

from triton_sandbox.commands import run
from triton_sandbox.errors import PrerequisiteError

IDS_NEEDED = 65535  # up to "nobody"

# Kubernetes allows no higher id. The kubelet would also take a map of all 2**32 ids for the host's own.
MAX_IDS = 2**31


class IdRange(NamedTuple):
    """One line of a uid_map or gid_map."""

    inside: int
    outside: int
    length: int


def id_maps() -> dict[str, list[IdRange]]:
    """The ranges for "uid" and for "gid"."""
    if os.geteuid() == 0:
        return {kind: identity(Path(f"/proc/self/{kind}_map").read_text()) for kind in ("uid", "gid")}
    uid = os.geteuid()
    user = next((entry.pw_name for entry in pwd.getpwall() if entry.pw_uid == uid), str(uid))
    return {
        kind: [IdRange(0, own, 1), subordinate(Path(f"/etc/sub{kind}"), user, uid)]
        for kind, own in (("uid", uid), ("gid", os.getegid()))
    }


def identity(own_map: str) -> list[IdRange]:
    """Every id of our own namespace, mapped to itself."""
    rows = (line.split() for line in own_map.splitlines())
    return [IdRange(int(first), int(first), min(int(length), MAX_IDS)) for first, _, length in rows]


def subordinate(table: Path, user: str, uid: int) -> IdRange:
    for line in table.read_text().splitlines() if table.exists() else []:
        match line.split(":"):
            case [owner, first, length] if owner in (user, str(uid)) and int(length) >= IDS_NEEDED:
                return IdRange(1, int(first), int(length))
    raise PrerequisiteError(
        f"{table} gives {user} no range of {IDS_NEEDED} ids, which pods need to run as other users. "
        "Run this, with a range that no one else has: sudo usermod --add-subuids 100000-165535 "
        f"--add-subgids 100000-165535 {user}"
    )


def write_maps(pid: int) -> None:
    for kind, ranges in id_maps().items():
        if os.geteuid() == 0:
            lines = (f"{inside} {outside} {length}\n" for inside, outside, length in ranges)
            Path(f"/proc/{pid}/{kind}_map").write_text("".join(lines))
        else:
            run(f"new{kind}map", str(pid), *(str(number) for each in ranges for number in each))
