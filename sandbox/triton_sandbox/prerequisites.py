"""What the host must offer, checked before anything is fetched or started."""

import platform

from triton_sandbox.errors import PrerequisiteError


def check_platform() -> None:
    found = f"{platform.system()} on {platform.machine()}"
    if found != "Linux on x86_64":
        raise PrerequisiteError(
            f"The sandbox's programs are built for Linux on x86_64, and this is {found}. "
            "Use a Linux virtual machine on x86_64."
        )
