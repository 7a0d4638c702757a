import pytest

from leanfit.runtime.output import open_atomic


def test_interrupted_write_preserves_existing_file(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), open_atomic(tmp_path / "out") as stream:
        stream.write("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
