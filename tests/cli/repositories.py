"""A repository that plain Triton serves, whose models get their factors from outside their version folders."""

from dataclasses import dataclass

from tests.cli.commands import write
from tests.cluster.models import CONFIG_PBTXT, code


@dataclass(frozen=True)
class Link:
    target: str


def write_with_links(folder, files):
    write(folder, {path: each for path, each in files.items() if not isinstance(each, Link)})
    for path, each in files.items():
        if isinstance(each, Link):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).symlink_to(each.target)
    return folder


def parameter(key, value):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'


def python(name, on_load, *, top="", config="", version=1, on_request="pass"):
    """A model whose `on_load` sets self.factor."""
    text = f"import sys\nfrom pathlib import Path\n{top}\n{code('self.factor', on_load, on_request)}"
    return {f"{name}/config.pbtxt": CONFIG_PBTXT + config, f"{name}/{version}/model.py": text}


ASK = """import triton_python_backend_utils as pb

def ask(name, x):
    request = pb.InferenceRequest(model_name=name, inputs=[pb.Tensor("IN", x)], requested_output_names=["OUT"])
    return pb.get_output_tensor_by_name(request.exec(), "OUT").as_numpy()
"""
FROM_PARAMETER = 'self.factor = int(open(self.config["parameters"]["table"]["string_value"]).read())'
ANSWERS = {"library": 2, "environment": 3, "older": 4, "absolute": 5, "linked": 6, "neighbour": 7, "router": 16}


def scattered(root):
    """`root` is where the repository is written. Each model answers what ANSWERS says to an input of 1."""
    to_root = 'sys.path.insert(0, os.path.join(os.path.dirname(__file__), "..", ".."))'
    to_first = 'sys.path.append(str(Path(__file__).resolve().parents[1] / "1"))'
    return {
        **python("library", "self.factor = FACTOR", top=f"import os\n{to_root}\nfrom common.values import FACTOR"),
        "common/values.py": "import base\nFACTOR = base.ONE + 1",
        "base.py": "ONE = 1",
        "library/1/._model.py": b"\0\5\26\7",
        "library/Thumbs.db": b"\xd0\xcf",
        **python(
            "environment",
            'self.factor = int(os.environ["FACTOR"])',
            config=parameter("EXECUTION_ENV_PATH", "$$TRITON_MODEL_DIRECTORY/../envs/small"),
        ),
        "envs/small/bin/activate": "export FACTOR=3",
        **python("older", "self.factor = helper.FACTOR", top=f"{to_first}\nimport helper", version=2),
        "older/1/helper.py": 'import pathlib\nFACTOR = int(pathlib.Path(__file__).with_name("value").read_text())',
        "older/1/value": "4",
        **python("absolute", FROM_PARAMETER, config=parameter("table", f"{root}/five")),
        "five": "5",
        **python("linked", 'self.factor = int((Path(__file__).resolve().parent / "value").read_text())'),
        "linked/1/value": "6",
        "linked/2/model.py": Link("../1/model.py"),
        **python("neighbour", 'self.factor = int(open(args["model_repository"] + "/../ranker_de/value").read())'),
        **python("ranker_de", "self.factor = 8"),
        "ranker_de/value": "7",
        **python("router", "self.factor = 2", top="from lib.ask import ask", on_request='x = ask("ranker_" + "de", x)'),
        "router/lib/ask.py": ASK,
    }
