"""The CRD's schema for `config`, on a real API server. Everything is a dry run, so no pod starts."""

import json
from pathlib import Path

import pytest
import yaml

from tests.cli import corpus
from tests.cli.commands import lint, tritonctl, write
from triton_operator.api import names
from triton_operator.api.resource import Spec
from triton_operator.modelconfig import ConfigError, ModelConfig, parse, to_text
from triton_operator.modelconfig.proto import FLOATS, is_map, map_key, map_value
from triton_operator.revisions.review import review

AWKWARD = {
    "wide": """dynamic_batching { max_queue_delay_microseconds: 9007199254740993 }
               input { name: "x" dims: [-1, 9223372036854775807] }""",
    "wider": "sequence_batching { max_sequence_idle_microseconds: 18446744073709551615 }",
    "empty": 'dynamic_batching {} version_policy { all {} } input { reshape {} } parameters { key: "k" }',
    "levels": """dynamic_batching { priority_queue_policy { key: 10 value { max_queue_size: 1 } }
                                    priority_queue_policy { key: 2 } }""",
    "floats": """sequence_batching { direct { minimum_slot_utilization: 0.1 } }
                 model_metrics { metric_control { histogram_options { buckets: [1e-7, 2, 1e22] } } }""",
    "endless": "model_metrics { metric_control { histogram_options { buckets: [1, inf] } } }",
    "words": "".join(
        f'cc_model_filenames {{ key: "{word}" value: "{word}" }}'
        for word in ("y", "N", "off", "~", "", "8.0", "1e3", "0o7", "1_0", "1:30", "2024-01-01", "<<", "=", r"é\n")
    ),
}


def dry_run(cluster, manifests: str) -> tuple[list[dict], str]:
    """What the API server would store, and what it says of the rest."""
    command = ("kubectl", "create", "--dry-run=server", "-n", "default", "-f", "-", "-o", "jsonpath={@}{'\\n'}")
    done = cluster.run(*command, stdin=manifests, check=False)
    return [json.loads(line) for line in done.stdout.split("\n") if line], done.stderr


def assert_round_trip(cluster, folder: Path, texts: dict[str, str | bytes]) -> None:
    write(folder, {f"{name}/config.pbtxt": text for name, text in texts.items()})
    stored, errors = dry_run(cluster, tritonctl("import", folder, "--image=t", "--uri=pvc://c").stdout)
    assert errors == ""
    rendered = {
        name: to_text(draft.config)
        for resource in stored
        for name, draft in review(Spec.model_validate(resource["spec"]), {}).drafts.items()
    }
    assert rendered == {name: to_text(parse(text)) for name, text in texts.items()}


def fill(message, choice: int):
    """Give every field a value; of each oneof, the member with this number."""
    message.SetInParent()
    for field in message.DESCRIPTOR.fields:
        alternatives = field.containing_oneof.fields if field.containing_oneof else [field]
        if field != alternatives[choice % len(alternatives)]:
            continue
        target = getattr(message, field.name)
        if is_map(field) and map_value(field).message_type:
            fill(target[scalar(map_key(field))], choice)
        elif is_map(field):
            target["y"] = "y"
        elif field.message_type:
            fill(target.add() if field.is_repeated else target, choice)
        elif field.is_repeated:
            target.append(scalar(field))
        else:
            setattr(message, field.name, scalar(field))
    return message


def scalar(field):
    if field.enum_type:
        return min(1, len(field.enum_type.values) - 1)
    return {field.TYPE_STRING: "y", field.TYPE_BOOL: True, **dict.fromkeys(FLOATS, 0.3)}.get(field.type, 1)


def test_every_field_and_awkward_values_survive_the_api_server(cluster, tmp_path):
    batched, sequenced, ensemble = (fill(ModelConfig(), choice) for choice in range(3))
    sequenced.ClearField("response_cache")
    batched.model_warmup.extend(ensemble.model_warmup)
    for field in ("instance_group", "optimization", "model_warmup"):
        ensemble.ClearField(field)
    full = {"batched": to_text(batched), "sequenced": to_text(sequenced), "ensemble": to_text(ensemble)}
    assert_round_trip(cluster, tmp_path, AWKWARD | full)


def test_every_readable_config_of_the_corpus_survives_the_api_server(cluster, tmp_path):
    texts = {}
    for folder in ("configs", "syntax"):
        for number, row in enumerate(corpus.rows(folder)):
            text = (corpus.folder(folder) / row["file"]).read_bytes()
            try:
                parse(text)
            except ConfigError:
                continue
            texts[f"{folder}-{number}"] = text
    assert len(texts) > 150
    assert_round_trip(cluster, tmp_path, texts)


def manifest(name: str, text: str) -> str:
    spec = {"server": {"image": "t"}, "models": {"m": {"source": {"uri": "pvc://c/m"}, "config": yaml.safe_load(text)}}}
    resource = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": name}, "spec": spec}
    return f"---\n{json.dumps(resource)}\n"


REFUSED = {
    "max_batch_size: 0\nmodel_warmup: [{}, {batch_size: 256}]": "use batch_size: 1 and count: 256",
    "max_batch_size: 8\nmodel_warmup: [{batch_size: 9}]": "batch_size 9, but max_batch_size is 8",
    "max_batch_size: -1": "greater than or equal to 0",
    "dynamic_batching: {}\nensemble_scheduling: {}": "exclude each other",
    "version_policy: {all: {}, latest: {}}": "exclude each other",
    "sequence_batching: {direct: {}, oldest: {}}": "exclude each other",
    "sequence_batching: {state: [{initial_state: [{zero_data: true, data_file: f}]}]}": "exclude each other",
    "model_warmup: [{inputs: {x: {zero_data: true, random_data: true}}}]": "exclude each other",
    "dynamic_batching: {priority_queue_policy: {high: {}}}": "Use numbers as keys",
    "metric_tags: {team.name: a}": "crashes Triton",
    "max_batch_size: 4\ndynamic_batching: {preferred_batch_size: [2, 8]}": "exceeds max_batch_size",
    "max_batch_size: 4\nsequence_batching: {oldest: {preferred_batch_size: [8]}}": "exceeds max_batch_size",
    "dynamic_batching: {priority_levels: 2, default_priority_level: 3}": "names no level",
    "dynamic_batching: {priority_levels: 2, preserve_ordering: true}": "preserve_ordering forbids",
    "sequence_batching: {}\nresponse_cache: {enable: true}": "Remove response_cache",
    "ensemble_scheduling: {}\ninstance_group: [{}]": "Set them on its members",
    "instance_group: [{kind: KIND_CPU, gpus: [0]}]": "takes no gpus",
    "input: [{data_type: FP32}]": "Unsupported value",
}
ACCEPTED = [
    "max_batch_size: 0\nmodel_warmup: [{batch_size: 1, count: 256}]",
    "max_batch_size: 8\nmodel_warmup: [{batch_size: 8}]",
    "model_warmup: [{batch_size: 256}]",
    "dynamic_batching: {preferred_batch_size: [8], default_priority_level: 3}",
    "dynamic_batching: {priority_queue_policy: {'3': {}}}",
    "metric_tags: {1team_name: a.b}",
    "sequence_batching: {}\nresponse_cache: {enable: false}",
    "ensemble_scheduling: {}\ninstance_group: []",
]


def test_apply_refuses_a_bad_config_with_its_fix_and_lint_agrees(cluster):
    manifests = {f"wrong-{number}": text for number, text in enumerate(REFUSED)}
    stored, errors = dry_run(cluster, "".join(manifest(*each) for each in manifests.items()))
    assert stored == []
    for name, text in manifests.items():
        assert REFUSED[text] in errors.partition(f'"{name}"')[2].partition('"wrong-')[0], errors
        assert any(diagnostic["severity"] == "error" for diagnostic in lint(stdin=manifest(name, text))), text


@pytest.mark.parametrize(
    ("source", "accepted"),
    [
        ({"uri": "s3://bucket/a b/größe/", "secretRef": {"name": "keys"}}, True),
        ({"uri": "hf://org/repo@refs%2Fpr%2F1/path"}, True),
        ({"uri": "https://[::1]:8443/m.zip?sig=a/b"}, True),
        ({"uri": "http://host/m.zip", "sha256": "0" * 64}, True),
        ({"uri": "http://host/m.zip"}, False),
        ({"uri": "https://host/m.zip", "sha256": "0" * 63}, False),
        ({"uri": "https://user:hush@host/m.zip?sig=hush"}, False),
        ({"uri": "hf://repo"}, False),
        ({"uri": "file:///etc"}, False),
    ],
)
def test_apply_and_lint_agree_on_sources(cluster, source, accepted):
    text = manifest("web", "{}").replace(json.dumps({"uri": "pvc://c/m"}), json.dumps(source))
    errors = [diagnostic for diagnostic in lint(stdin=text) if diagnostic["severity"] == "error"]
    assert (bool(dry_run(cluster, text)[0]), not errors, "hush" in str(errors)) == (accepted, accepted, False)


def test_apply_accepts_an_overlay_that_a_base_config_could_make_valid(cluster):
    manifests = "".join(manifest(f"right-{number}", text) for number, text in enumerate(ACCEPTED))
    stored, errors = dry_run(cluster, manifests)
    assert (len(stored), errors) == (len(ACCEPTED), "")
    assert [diagnostic for diagnostic in lint(stdin=manifests) if diagnostic["severity"] == "error"] == []
