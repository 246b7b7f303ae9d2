"""What an app keeps on disk is its owner's alone."""

import pytest


@pytest.mark.parametrize("is_old", [False, True])
def test_the_state_directory_is_closed_to_others(new_app, unique_name, tmp_path, is_old):
    directories = [tmp_path / "state", tmp_path / "state" / unique_name]
    for directory in directories if is_old else ():
        directory.mkdir()
        directory.chmod(0o755)
    new_app(state_dir=directories[0]).table(unique_name)["key"] = 1
    assert [directory.stat().st_mode & 0o777 for directory in directories] == [0o700, 0o700]


def test_the_working_directory_keeps_its_mode(new_app, unique_name, tmp_path, monkeypatch):
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    new_app(state_dir=".").table(unique_name)["key"] = 1
    modes = [each.stat().st_mode & 0o777 for each in (tmp_path, tmp_path / unique_name)]
    assert modes == [0o755, 0o700]
