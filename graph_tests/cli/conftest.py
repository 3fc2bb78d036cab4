import shlex

import pytest

from tfops.cli import main


@pytest.fixture
def command(capfd):
    def run(line):
        status = main(shlex.split(line))
        return status, *capfd.readouterr()

    return run
