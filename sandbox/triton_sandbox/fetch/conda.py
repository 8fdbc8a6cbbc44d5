"""Install conda-forge packages: `python -m triton_sandbox.fetch.conda PREFIX DOWNLOADS SPEC...`.

This is a program of its own so that rattler's event loop and native threads stay out of callers,
which may be running a loop already or be about to replace themselves with Triton.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, downloads: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)


def main(prefix: str, downloads: str, *specs: str) -> int:
    try:
        asyncio.run(install(Path(prefix), Path(downloads), list(specs)))
    except Exception as error:  # rattler's errors share no base class
        print(f"conda-forge: {error}", file=sys.stderr, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    # The thread that hands rattler's result to the loop may still be in Python code, and on a busy
    # machine the interpreter's shutdown overtakes it and crashes. So there is no shutdown.
    os._exit(main(*sys.argv[1:]))
