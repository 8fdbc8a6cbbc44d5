"""Finds the operator code and the chart that the sandbox installs, in a checkout or in the installed package."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path


@dataclass(frozen=True)
class OperatorSource:
    """The paths of one version of the operator: its Python package, lock file, chart and examples."""

    package: Path
    requirements: Path
    chart: Path
    examples: Path

    @classmethod
    def in_checkout(cls, root: Path) -> "OperatorSource":
        package, chart = root / "operator/triton_operator", root / "charts/triton-operator"
        return cls(package, root / "requirements/runtime.txt", chart, root / "examples")

    @classmethod
    def find(cls) -> "OperatorSource":
        """Prefer the checkout that contains this file, then one that contains the working directory."""
        for root in (*Path(__file__).resolve().parents, Path.cwd(), *Path.cwd().parents):
            checkout = cls.in_checkout(root)
            if checkout.package.is_dir() and checkout.requirements.is_file():
                return checkout
        package = Path(str(files("triton_operator")))
        return cls(package, package / "data/requirements.txt", package / "data/chart", package / "data/examples")
