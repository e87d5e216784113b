"""A search's trials, in an Optuna database whichever tuner suggests them."""

import math
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

from sessionrank.config.recipes import Recipe
from sessionrank.config.search_space import Choice, Range, parse_space, serialize_space
from sessionrank.errors import ConfigError
from sessionrank.evaluation.metrics import compute_primary_score
from sessionrank.jobs.job import JobResult
from sessionrank.studies.tuning.space import resolve_search_space

_DATABASE_FILE = "trials.db"
_STUDY_NAME = "sessionrank"
_STARTUP_TRIALS = 6  # sampled at random, before TPE starts


@contextmanager
def open_trial_store(directory: Path, recipe: Recipe) -> Iterator["TrialStore"]:
    """Close the database on exit: Optuna never does, and Windows cannot move or delete an open file."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    path, storage = directory / _DATABASE_FILE, None
    try:
        storage = RDBStorage(URL.create("sqlite", database=str(path)).render_as_string())
        yield TrialStore(storage, path, recipe)
    except (SQLAlchemyError, StorageInternalError) as error:
        raise ConfigError(_format_database_error(path, error)) from None
    finally:
        if storage:
            storage.remove_session()
            storage.engine.dispose()


def _format_database_error(path: Path, error: BaseException) -> str:
    while error.__cause__ and not isinstance(error, sqlite3.Error):
        error = error.__cause__
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return f"{path} is damaged ({error}). Restore it, or delete it to search again."
    if primary_code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return (
            f"{path} cannot be written ({error}); the disk may be full. Free space and run again to resume."
        )
    return f"{path} cannot be used ({error}). Finished trials are kept."


class TrialStore:
    def __init__(self, storage: RDBStorage, path: Path, recipe: Recipe) -> None:
        self._storage = storage
        self.study = optuna.create_study(
            storage=storage, study_name=_STUDY_NAME, direction="maximize", load_if_exists=True
        )
        stored_space = parse_space(self.study.user_attrs.get("space", {}), str(path))
        self.space, self.start = resolve_search_space(recipe, stored_space)
        if stored_space and stored_space != self.space:
            raise ConfigError(
                f"{path.parent} holds a study of another search space. Choose another directory."
            )
        plugin_digest = recipe.compute_plugin_digest()
        if self.get_trials() and self.study.user_attrs.get("plugins", "") != plugin_digest:
            raise ConfigError(
                f"{path.parent} holds trials of another version of the recipe's plugin. "
                "Choose another directory."
            )
        self.study.set_user_attr("space", serialize_space(self.space))
        self.study.set_user_attr("plugins", plugin_digest)

    def get_trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=states or None)

    @property
    def seconds(self) -> float:
        """The time spent on the search, over all runs."""
        return self.study.user_attrs.get("seconds", 0.0)

    @property
    def is_exhausted(self) -> bool:
        sampled_points = {tuple(self.get_params(trial).values()) for trial in self.get_trials()}
        return len(sampled_points) >= math.prod(domain.size for domain in self.space.values())

    def get_params(self, trial: FrozenTrial) -> dict[str, Any]:
        """A run killed during `start_trial` leaves some parameters unset. Those keep the recipe's values."""
        return self.start | trial.params

    def start_trial(self, params: Mapping[str, Any] | None, source: str, seed: int) -> FrozenTrial:
        """Start a trial with `params`, or else with those that TPE suggests."""
        if params and not self.get_trials(TrialState.WAITING):
            self.study.enqueue_trial(dict(params))
        self.study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=_STARTUP_TRIALS, multivariate=True, constant_liar=True, seed=seed
        )
        trial = self.study.ask({key: _build_distribution(domain) for key, domain in self.space.items()})
        trial.set_user_attr("source", source)
        return self.get_trials()[trial.number]

    def finish_trial(self, number: int, result: JobResult, total_seconds: float) -> FrozenTrial:
        study_id = self._storage.get_study_id_from_name(_STUDY_NAME)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
        for step, score in result.arrays.get("curve", ()):
            self._storage.set_trial_intermediate_value(trial_id, int(step), float(score))
        self._storage.set_trial_user_attr(trial_id, "seconds", result.seconds)
        if result.failure:
            self._storage.set_trial_user_attr(trial_id, "failure", result.failure)
            self.study.tell(number, state=TrialState.FAIL)
        elif "ranks" in result.arrays:
            self.study.tell(number, compute_primary_score(result.arrays["ranks"]))
        else:
            self.study.tell(number, state=TrialState.PRUNED)
        self.study.set_user_attr("seconds", total_seconds)
        return self.get_trials()[number]


def _build_distribution(domain: Range | Choice) -> BaseDistribution:
    if isinstance(domain, Choice):
        return CategoricalDistribution(domain.values)
    if domain.is_integer:
        return IntDistribution(int(domain.low), int(domain.high), domain.log)
    return FloatDistribution(domain.low, domain.high, domain.log)
