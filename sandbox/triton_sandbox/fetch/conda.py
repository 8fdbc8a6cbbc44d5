"""Install conda-forge packages: `python -m triton_sandbox.fetch.conda PREFIX DOWNLOADS SPEC...`.

This is a program of its own so that rattler's event loop and native threads stay out of callers,
which may be running a loop already or be about to replace themselves with Triton.
"""

import asyncio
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


if __name__ == "__main__":
    try:
        asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:  # rattler's errors share no base class
        sys.exit(f"conda-forge: {error}")
