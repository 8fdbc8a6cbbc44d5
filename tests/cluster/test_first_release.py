"""How the upgrade test finds the first release, with and without git history. These tests need no cluster."""

import pytest

from tests.cluster import first_release
from tests.cluster.first_release import COMMIT, COPY_VARIABLE


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """A folder that the environment names as an unpacked release."""
    package = tmp_path / "copy/operator/triton_operator"
    package.mkdir(parents=True)
    (package / "__main__.py").write_text("print('released')")
    monkeypatch.setenv(COPY_VARIABLE, str(tmp_path / "copy"))
    return package.parents[1]


@pytest.mark.parametrize("has_git", [True, False], ids=["no history", "no git"])
def test_without_the_commit_or_a_copy_the_skip_says_how_to_get_one(has_git, tmp_path, monkeypatch):
    monkeypatch.delenv(COPY_VARIABLE, raising=False)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    if not has_git:
        monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(pytest.skip.Exception, match=f"{COMMIT}.*git fetch --unshallow.*{COPY_VARIABLE}=FOLDER"):
        first_release.find(tmp_path, tmp_path)


def test_a_copy_of_the_release_needs_no_history(copy, tmp_path, monkeypatch):
    monkeypatch.setattr(first_release, "CODE_DIGEST", first_release.code_digest(copy))

    assert first_release.find(tmp_path, tmp_path) == copy


def test_a_copy_of_other_code_fails(copy, tmp_path):
    with pytest.raises(pytest.fail.Exception, match=f"not an unpacked copy of commit {COMMIT}"):
        first_release.find(tmp_path, tmp_path)
