"""Tells the packages that pip has installed in a repository from the models' own code."""

from pathlib import Path

from triton_operator.cli import files


class InstalledPackages:
    """The packages below one folder, as their RECORD files list them."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._names: dict[str, set[str]] = {}

    def has(self, path: str) -> bool:
        names = path.split("/")
        return "site-packages" in names or any(
            name in self._names_in("/".join(names[:end])) for end, name in enumerate(names)
        )

    def _names_in(self, folder: str) -> set[str]:
        if folder not in self._names:
            records = (files.read(each) for each in (self._root / folder).glob("*.dist-info/RECORD") if each.is_file())
            lines = (line for record in records for line in record.decode(errors="replace").splitlines())
            self._names[folder] = {line.partition(",")[0].partition("/")[0] for line in lines} - {".."}
        return self._names[folder]
