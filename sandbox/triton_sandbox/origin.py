"""Where the operator and the chart that the sandbox installs come from: a checkout, or the installed package."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path


@dataclass(frozen=True)
class Origin:
    package: Path
    requirements: Path
    chart: Path
    examples: Path

    @classmethod
    def find(cls) -> "Origin":
        """A checkout that this code runs from, or one around the working directory, comes first."""
        for root in (*Path(__file__).resolve().parents, Path.cwd(), *Path.cwd().parents):
            package, requirements = root / "operator/triton_operator", root / "requirements/runtime.txt"
            if package.is_dir() and requirements.is_file():
                return cls(package, requirements, root / "charts/triton-operator", root / "examples")
        package = Path(str(files("triton_operator")))
        return cls(package, package / "data/requirements.txt", package / "data/chart", package / "data/examples")
