import shlex

import pytest

from leanfit.cli import main


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    """Run a command line in `tmp_path`, and return its standard output."""
    monkeypatch.chdir(tmp_path)

    def run_line(line):
        main(shlex.split(line))
        return capsys.readouterr().out

    return run_line


@pytest.fixture
def get_error(run_command, capsys):
    """Run an invalid command line, and return its one line of standard error."""

    def run_invalid_line(line):
        with pytest.raises(SystemExit) as exit_info:
            run_command(line)
        stdout, stderr = capsys.readouterr()
        assert (exit_info.value.code, stdout, stderr.count("\n")) == (2, "", 1)
        return stderr

    return run_invalid_line
