"""What a Deployment's flags change in the conversion of its repository."""

from tests.cli.commands import CONFIG, ensemble, model, write
from triton_operator.cli.import_.convert import convert
from triton_operator.cli.lint.repository import read_folder


def converted(folder, only=None, config_name=None):
    repository = read_folder(folder, config_name=config_name)
    manifests, diagnostics = convert(repository, "triton", "pvc://models", None, "all", only=only)
    return manifests[0]["spec"]["models"], [each.rule for each in diagnostics]


def test_a_named_config_replaces_the_default_where_a_model_has_it(tmp_path):
    write(tmp_path, model("a") | model("b") | {"a/configs/big.pbtxt": f"{CONFIG}max_batch_size: 64"})
    models, rules = converted(tmp_path, config_name="big")
    assert [each["config"].get("max_batch_size") for each in models.values()] == [64, None]
    assert rules == []


def test_only_the_named_models_and_their_callees_are_converted(tmp_path):
    write(tmp_path, ensemble("e", "a") | model("a") | model("b") | model("broken", "{") | {"notes/x": ""})
    models, rules = converted(tmp_path, only=["e"])
    assert (list(models), rules) == (["e", "a"], [])
    models, rules = converted(tmp_path, only=["a", "broken", "absent"])
    assert (list(models), rules) == (["a"], ["syntax", "import"])
    assert sorted(converted(tmp_path, only=["*"])[0]) == ["a", "b", "e"]
