"""The source tree whose operator and chart the sandbox installs."""

from dataclasses import dataclass
from pathlib import Path

from triton_sandbox.errors import SandboxError


@dataclass(frozen=True)
class Checkout:
    root: Path

    @classmethod
    def find(cls) -> "Checkout":
        """The one that this code runs from, or else the one around the working directory."""
        for root in (*Path(__file__).resolve().parents, Path.cwd(), *Path.cwd().parents):
            checkout = cls(root)
            if checkout.package.is_dir() and checkout.requirements.is_file():
                return checkout
        raise SandboxError(
            f"The operator's image is built from a checkout of triton-operator, and {Path.cwd()} is not in "
            "one. Change to a checkout, or pass --no-operator for a bare cluster."
        )

    @property
    def package(self) -> Path:
        return self.root / "operator/triton_operator"

    @property
    def requirements(self) -> Path:
        return self.root / "requirements/runtime.txt"

    @property
    def chart(self) -> Path:
        return self.root / "charts/triton-operator"
