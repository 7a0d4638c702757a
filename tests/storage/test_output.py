import os
import subprocess
import sys

import pytest

import leanfit as lf
from leanfit.runtime.output import open_atomic

pytestmark = pytest.mark.skipif(os.name != "posix", reason="requires FIFOs and /dev/fd")


def write_text(path):
    with open_atomic(path) as stream:
        stream.write("text")


@pytest.mark.parametrize("name", ["fifo", "link"])
def test_fifo_receives_the_text_and_is_not_replaced(name, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "link").symlink_to("fifo")
    with open(os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(tmp_path / name)
        assert reader.read() == "text"
    assert (tmp_path / name).is_fifo()


def test_terminal_device_receives_the_text():
    controller, terminal = os.openpty()
    with open(controller, "rb", buffering=0) as reader, open(terminal, "rb"):
        write_text(os.ttyname(terminal))
        assert reader.read(4) == b"text"


def test_process_substitution_path_receives_the_text():
    read_end, write_end = os.pipe()
    write_text(f"/dev/fd/{write_end}")
    os.close(write_end)
    with open(read_end) as reader:
        assert reader.read() == "text"


@pytest.mark.parametrize(("mode", "prefix"), [("a", "old "), ("w", "")])
def test_stdout_redirected_to_a_file_keeps_other_output(mode, prefix, tmp_path):
    script = """
from leanfit.runtime.output import open_atomic
print("before", end=" ")
with open_atomic("/dev/stdout") as stream:
    stream.write("text ")
print("after", end="")
"""
    (tmp_path / "log").write_text("old ")
    with (tmp_path / "log").open(mode) as log:
        subprocess.run([sys.executable, "-c", script], stdout=log, check=True)
    assert (tmp_path / "log").read_text() == f"{prefix}before text after"


def test_directory_raises_input_error(tmp_path):
    with pytest.raises(lf.InputError, match="Is a directory"):
        write_text(tmp_path)
