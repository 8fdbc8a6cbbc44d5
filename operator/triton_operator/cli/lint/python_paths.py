"""Works out which paths a Python module uses and what it imports, without running it.

It follows assignments in the order of the source, and knows os.path, pathlib and the joining of strings. Whatever
else goes into a path becomes UNKNOWN.
"""

import ast
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

ROOT = "\0"  # A path that starts with this is relative to the model repository.
UNKNOWN = "\1"

_MAX_LENGTH = 4096
_JOINING = ("join", "Path", "PurePath", "PosixPath")
_UNCHANGED = ("abspath", "normpath", "fspath", "expanduser", "str")
_UNCHANGED_METHODS = ("absolute", "as_posix", "expanduser", "rstrip")
_WRITING_METHODS = ("write_text", "write_bytes", "touch")


class Access(Enum):
    """What code does with a path."""

    READ = auto()
    NAME = auto()  # It is text that may end in a file's name.
    WRITE = auto()
    MAKE_FOLDER = auto()
    IMPORT_FIRST = auto()  # It goes to the start of sys.path.
    IMPORT_LAST = auto()


@dataclass(frozen=True)
class PathUse:
    """A path that a module passes on."""

    line: int
    path: str
    access: Access


@dataclass(frozen=True)
class Import:
    """A dotted name that a module imports. `level` is the number of dots before it."""

    line: int
    name: str
    level: int = 0


@dataclass(frozen=True)
class ModuleLocation:
    """Where a module runs. The paths start with ROOT, and `resolve` follows links in such a path."""

    file: str
    model: str
    version: int
    resolve: Callable[[str], str]


def read_module(data: bytes, location: ModuleLocation) -> tuple[list[PathUse], list[Import]]:
    """Raises SyntaxError. Code that is too deeply nested to follow has no findings."""
    reader = _ModuleReader(location)
    try:
        with warnings.catch_warnings(action="ignore"):
            reader.visit(ast.parse(data))
    except (ValueError, RecursionError, MemoryError):
        return [], []
    return [*reader.uses, *reader.unread.values()], reader.imports


def _is_path(value: str) -> bool:
    if value.startswith(UNKNOWN):
        return value.startswith(f"{UNKNOWN}/..")
    return value.startswith(ROOT) or ("/" in value and value.split() == [value])


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else UNKNOWN


def _join(parts: Sequence[str]) -> str:
    start = max((index for index, part in enumerate(parts) if part.startswith(("/", ROOT))), default=0)
    return "/".join(parts[start:]) or UNKNOWN


def _format(template: str, values: Sequence[str]) -> str:
    for value in values:
        template = template.replace("{}", value, 1)
    return template.replace("{", UNKNOWN)


class _ModuleReader(ast.NodeVisitor):
    def __init__(self, location: ModuleLocation) -> None:
        self.uses: list[PathUse] = []
        self.unread: dict[str, PathUse] = {}  # Another module may import these variables.
        self.imports: list[Import] = []
        self._resolve, self._folder = location.resolve, f"{ROOT}/{location.model}"
        self._arguments = {
            "model_repository": self._folder,
            "model_version": str(location.version),
            "model_name": location.model,
        }
        self._variables = {"__file__": location.file, "os.pardir": "..", "os.path.pardir": "..", "os.sep": "/"}

    def visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.expr):
            if _is_path(value := self._value(node)):
                self.uses.append(PathUse(node.lineno, value, Access.READ))
                return
            if "." in value or "/" in value:
                self.uses.append(PathUse(node.lineno, value, Access.NAME))
        if isinstance(node, ast.BinOp | ast.JoinedStr):  # A piece of text such as "/a/b" is no path by itself.
            for child in ast.iter_child_nodes(node):
                if not isinstance(child, ast.Constant):
                    self.visit(child)
        else:
            super().visit(node)

    def visit_Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Constant):  # a docstring
            self.visit(node.value)

    def visit_Assign(self, node: ast.Assign) -> None:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, value in zip(targets, values, strict=False):
                    self._assign(target, value)
            case ast.Assign([target], value) if "sys.path" in (
                _dotted(target),
                _dotted(getattr(target, "value", node)),
            ):
                self._extend_search_path(value, Access.IMPORT_FIRST)
            case _:
                self._assign(node.targets[0], node.value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self._assign(node.target, node.value)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if _dotted(node.target) == "sys.path":
            self._extend_search_path(node.value, Access.IMPORT_LAST)
        else:
            self._assign(node.target, ast.copy_location(ast.BinOp(node.target, node.op, node.value), node))

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        outer, parameters = self._variables, {each.arg for each in (*node.args.args, *node.args.kwonlyargs)}
        self._variables = {name: value for name, value in outer.items() if name not in parameters}
        self.generic_visit(node)
        self._variables = outer | {name: value for name, value in self._variables.items() if "." in name}

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> None:
        self.visit_FunctionDef(node)

    def visit_If(self, node: ast.If) -> None:
        match node.test:
            case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
                pass  # Triton does not run it.
            case _:
                self.generic_visit(node)

    def visit_Import(self, node: ast.Import) -> None:
        self.imports += [Import(node.lineno, alias.name) for alias in node.names]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        names = (f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names)
        self.imports += [Import(node.lineno, name, node.level) for name in names]

    def visit_Call(self, node: ast.Call) -> None:
        function = _dotted(node.func)
        name, owner = function.rpartition(".")[2], getattr(node.func, "value", node)
        mode = next((each.value for each in node.keywords if each.arg == "mode"), (node.args[1:] or [node])[0])
        if node.args and function in ("sys.path.insert", "sys.path.append", "sys.path.extend", "site.addsitedir"):
            self._extend_search_path(node.args[-1], Access.IMPORT_FIRST if name == "insert" else Access.IMPORT_LAST)
        elif node.args and name in ("import_module", "__import__"):
            self.imports.append(Import(node.lineno, self._value(node.args[0])))
        elif node.args and function == "open" and self._value(mode).startswith(("w", "a", "x")):
            self._use(node.args[0], Access.WRITE)
        elif name in ("makedirs", "mkdir"):
            self._use(node.args[0] if node.args else owner, Access.MAKE_FOLDER)
        elif name in _WRITING_METHODS:
            self._use(owner, Access.WRITE)
        else:
            self.generic_visit(node)

    def _use(self, node: ast.expr, access: Access) -> None:
        if _is_path(value := self._value(node)):
            self.uses.append(PathUse(node.lineno, value, access))

    def _extend_search_path(self, node: ast.expr, access: Access) -> None:
        match node:
            case ast.List(items) | ast.Tuple(items):
                for item in items:
                    self._extend_search_path(item, access)
            case ast.BinOp(ast.List() as items, ast.Add()) | ast.BinOp(_, ast.Add(), ast.List() as items):
                self._extend_search_path(items, access)
            case _:
                self.uses.append(PathUse(node.lineno, self._value(node), access))

    def _assign(self, target: ast.expr, node: ast.expr) -> None:
        name, value = _dotted(target), self._value(node)
        if _is_path(value) and UNKNOWN not in name:
            self.unread[name] = PathUse(node.lineno, value, Access.READ)
        else:
            self.visit(node)
        if UNKNOWN not in name:
            self._variables[name] = value

    def _value(self, node: ast.AST) -> str:
        value = self._evaluate(node)
        return value if len(value) <= _MAX_LENGTH else UNKNOWN

    def _evaluate(self, node: ast.AST) -> str:
        match node:
            case ast.Constant(str(text)) if ROOT not in text:
                return text
            case ast.Name() | ast.Attribute() if (name := _dotted(node)) in self._variables:
                self.unread.pop(name, None)
                return self._variables[name]
            case ast.Attribute(path, "parent"):
                return f"{self._value(path)}/.."
            case ast.Subscript(ast.Attribute(path, "parents"), ast.Constant(int(index))):
                return self._value(path) + "/.." * min(index + 1, _MAX_LENGTH)
            case ast.Subscript(_, ast.Constant(str(key))):
                return self._arguments.get(key, UNKNOWN)
            case ast.Subscript(ast.Call(function, [path]), ast.Constant(0)) if _dotted(function).endswith("path.split"):
                return f"{self._value(path)}/.."
            case ast.BinOp():
                return self._operation(node)
            case ast.JoinedStr(parts):
                return "".join(map(self._value, parts))
            case ast.FormattedValue(inner):
                return self._value(inner)
            case ast.Call():
                return self._call(node)
        return UNKNOWN

    def _operation(self, node: ast.BinOp) -> str:
        parts = node.right.elts if isinstance(node.right, ast.Tuple) else [node.right]
        left, right = self._value(node.left), [self._value(part) for part in parts]
        match node.op:
            case ast.Div():
                return _join([left, *right])
            case ast.Add():
                return "".join([left, *right])
            case ast.Mod():
                return _format(left.replace("%s", "{}"), right)
        return UNKNOWN

    def _call(self, node: ast.Call) -> str:
        name, owner = _dotted(node.func).rpartition(".")[2], getattr(node.func, "value", node.func)
        match name, node.args:
            case "get_model_dir", []:
                return f"{self._folder}/{self._arguments['model_version']}"
            case "get" | "getenv", [ast.Constant(str(key)), *default]:
                is_variable = default and (name == "getenv" or _dotted(owner).endswith("environ"))
                return self._value(default[0]) if is_variable else self._arguments.get(key, UNKNOWN)
            case "dirname", [path]:
                return f"{self._value(path)}/.."
            case "realpath", [path]:
                return self._resolve(self._value(path))
            case "resolve", []:
                return self._resolve(self._value(owner))
            case "joinpath", parts:
                return _join([self._value(part) for part in (owner, *parts)])
            case "with_name", [other]:
                return f"{self._value(owner)}/../{self._value(other)}"
            case "format", parts if isinstance(owner, ast.Constant):
                return _format(self._value(owner), [self._value(part) for part in parts])
            case _, parts if name in _JOINING and not isinstance(owner, ast.Constant):
                return _join([self._value(part) for part in parts])
            case _, [path] if name in _UNCHANGED:
                return self._value(path)
            case _ if name in _UNCHANGED_METHODS:
                return self._value(owner)
        return UNKNOWN
