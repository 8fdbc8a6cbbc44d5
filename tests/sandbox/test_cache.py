from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from triton_sandbox import PrerequisiteError, cache
from triton_sandbox.fetch.debian import new_packages
from triton_sandbox.folders import cache_folder


@pytest.fixture(autouse=True)
def empty_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TRITON_SANDBOX_CACHE", str(tmp_path / "cache"))


def test_concurrent_callers_fill_an_entry_once() -> None:
    fills: list[Path] = []
    together = Barrier(8)

    def call(_: int) -> Path:
        together.wait()
        return cache.entry("tool", ["1.0"], fills.append)

    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(call, range(8)))
    assert fills == list(folders)


def test_a_new_version_keeps_the_old_entry() -> None:
    old, new = (cache.entry("tool", [pin], lambda folder: (folder / "bin").touch()) for pin in ("1", "2"))
    assert old != new
    assert (old / "bin").exists()


def test_an_interrupted_fill_starts_again_from_nothing() -> None:
    def interrupted(folder: Path) -> None:
        (folder / "half").touch()
        raise ConnectionError

    with pytest.raises(ConnectionError):
        cache.entry("tool", ["1.0"], interrupted)
    folder = cache.entry("tool", ["1.0"], lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]


def test_an_unwritable_cache_names_the_variable_to_set(tmp_path: Path) -> None:
    (tmp_path / "cache").touch()
    with pytest.raises(PrerequisiteError, match="Set TRITON_SANDBOX_CACHE"):
        cache.entry("tool", [], Path.touch)


@pytest.mark.parametrize(
    ("own", "xdg", "expected"),
    [
        ("/own", "/xdg", "/own"),
        ("", "/xdg", "/xdg/triton-sandbox"),
        ("", "", "/ada/.cache/triton-sandbox"),
        ("~/own", "", "/ada/own"),
    ],
)
def test_the_cache_folder_follows_the_environment(
    monkeypatch: pytest.MonkeyPatch, own: str, xdg: str, expected: str
) -> None:
    for name, value in {"HOME": "/ada", "TRITON_SANDBOX_CACHE": own, "XDG_CACHE_HOME": xdg}.items():
        monkeypatch.setenv(name, value)
    assert cache_folder() == Path(expected)


def test_only_packages_that_the_system_lacks_are_unpacked() -> None:
    simulation = (
        "Inst libc6 [2.36-9] (2.36-9+deb12u1 Debian:12/stable [amd64])\n"
        "Inst libnftnl11 (1.2.4-2 Debian:12/stable [amd64])\n"
        "Inst nftables (1.0.6-2 Debian:12/stable [amd64])\n"
        "Conf nftables (1.0.6-2 Debian:12/stable [amd64])\n"
    )
    assert new_packages(simulation) == ["libnftnl11", "nftables"]
