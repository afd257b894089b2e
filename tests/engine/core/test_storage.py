import pytest

from engine import InputError
from engine.core.storage import require_writable, write_atomically


@pytest.mark.parametrize("folder", ["", "new"])
def test_a_name_that_the_file_system_refuses_is_found_before_the_work(tmp_path, folder):
    with pytest.raises(InputError, match="Cannot write"):
        require_writable(tmp_path / folder / f"{'a' * 300}.csv")


def test_a_folder_is_refused_as_a_file(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        require_writable(tmp_path)


def test_a_file_with_the_longest_name_is_written_whole(tmp_path):
    path = tmp_path / ("a" * 255)
    try:
        path.touch()
    except OSError:
        pytest.skip("Paths cannot be that long here.")
    write_atomically(path, b"\xff\r\n")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"\xff\r\n")
