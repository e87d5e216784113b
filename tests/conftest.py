import logging
import shutil

import pytest
from helpers import SMALL_SETTINGS, read_csv

import sessionrank
from sessionrank.cli.main import main
from sessionrank.readers.dressipi import DressipiDirectory
from sessionrank.readers.synthetic import write_demo


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Tests share one training cache, separate from the user's."""
    directory = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sessionrank.runtime.cache.user_cache_path", lambda name: directory)
        yield


@pytest.fixture(scope="session")
def dressipi_directory(tmp_path_factory):
    """A small synthetic data set. Tests that modify its files use `dressipi_copy`."""
    directory = tmp_path_factory.mktemp("dressipi")
    write_demo(directory, sessions=4000, items=600, days=20, seed=1)
    return directory


@pytest.fixture
def dressipi_copy(dressipi_directory, tmp_path):
    return shutil.copytree(dressipi_directory, tmp_path / "shop")


@pytest.fixture(scope="session")
def data(dressipi_directory):
    return DressipiDirectory(dressipi_directory).read_training_data()


@pytest.fixture(scope="session")
def event_log_frames(tmp_path_factory):
    """A synthetic event log and its item attributes, as DataFrames that tests must not modify."""
    directory = tmp_path_factory.mktemp("event_log")
    write_demo(directory, sessions=2000, items=200, days=10, seed=2, log=True)
    return read_csv(directory / "events.csv"), read_csv(directory / "items.csv")


@pytest.fixture(scope="session")
def network_model(dressipi_directory):
    return sessionrank.train("sihg4sr-v3-enhanced", dressipi_directory, settings=SMALL_SETTINGS)


@pytest.fixture
def cli(capsys, monkeypatch):
    """A function that runs a command in this process, and returns its exit status, stdout and stderr."""
    monkeypatch.setattr(logging.getLogger("sessionrank"), "handlers", [])  # restored on teardown

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return exit_info.value.code, *capsys.readouterr()

    return run_command
