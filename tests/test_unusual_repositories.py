"""Where git by itself would hide a worker's files, or take two changes for one."""

import pytest

from repositories import commit, git, in_worktree, make_repository, report

pytestmark = pytest.mark.fake_only


def write(path, text="new\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_files_in_the_folder_of_a_submodule_or_a_nested_repository_are_named_and_kept(fleet):
    base = make_repository(fleet)
    git(fleet, "update-index", "--add", "--cacheinfo", f"160000,{base},vendor/lib")
    git(fleet, "commit", "-m", "Add a submodule")
    job, path = in_worktree(fleet)
    assert report(fleet, job)["verified"]["uncommitted"] == []
    write(path / "vendor" / "lib" / "new.py")
    refused = fleet.cli("retire", job, "--yes")
    assert (refused.returncode, "uncommitted files: vendor/lib/" in refused.stderr) == (4, True)
    git(fleet, "init", "app", cwd=path)
    write(path / "app" / "main.py")
    assert "cannot show the files in app/, vendor/lib/" in fleet.cli("diff", job).stderr


def test_a_new_file_outside_a_sparse_checkout_is_in_the_diff(fleet):
    make_repository(fleet)
    commit(fleet, {"src/a": "a\n", "tests/b": "b\n"})
    job, path = in_worktree(fleet)
    git(fleet, "sparse-checkout", "set", "--cone", "src", cwd=path)
    write(path / "tests" / "new.py")
    assert [file["path"] for file in report(fleet, job)["verified"]["files"]] == ["tests/new.py"]


def test_a_change_of_indentation_after_a_squash_is_not_merged(fleet):
    make_repository(fleet, remote=True)
    job, path = in_worktree(fleet, "--name", "x")
    commit(fleet, {"a.py": "for x in y:\n    f(x)\n    return\n"}, cwd=path)
    git(fleet, "merge", "--squash", "sub-claude/x")
    git(fleet, "commit", "-m", "Land x")
    assert report(fleet, job)["verified"]["merged"] == "main"
    commit(fleet, {"a.py": "for x in y:\n    f(x)\nreturn\n"}, cwd=path)
    assert report(fleet, job)["verified"]["merged"] is None


def test_a_partial_clone_that_has_fetched_still_gives_a_report(fleet):
    make_repository(fleet)
    git(fleet, "config", "uploadpack.allowFilter", "true")
    git(fleet, "clone", "--filter=blob:none", fleet.project.as_uri(), str(clone := fleet.root / "clone"))
    job, path = in_worktree(fleet, "--trust", cwd=clone)
    commit(fleet, {"README": "mine\n"}, cwd=path)
    commit(fleet, {"README": "theirs\n"})
    git(fleet, "fetch", cwd=clone)
    found = report(fleet, job)["verified"]
    assert (found["problem"], found["merged"], len(found["commits"])) == (None, None, 1)
