"""Suggestions from SigOpt's client: its local lite engine, or a self-hosted server."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from sessionrank.config.search_space import Choice, Range, SearchSpace
from sessionrank.errors import ConfigError

Params = Mapping[str, Any]

_METRIC_NAME = "validation MRR at 100"
_INSTALL_HINT = "Run `make setup`, or install requirements-sigopt.txt with --no-deps."
_RETRY_COUNT, _BACKOFF_SECONDS = 6, 1.0  # the delay doubles, so a request is retried for about a minute
_TRANSIENT_STATUSES = (500, 502, 503, 504)


class SigOpt:
    """A SigOpt tuner. `TrialStore` holds the trials, so each run replays them into a new experiment."""

    def __init__(
        self, name: str, space: SearchSpace, url: str | None, budget: int, worker_count: int
    ) -> None:
        for package in ("sigopt",) if url else ("sigopt", "sigoptlite"):
            if not find_spec(package):
                raise ConfigError(f"The SigOpt tuner needs the package {package}. {_INSTALL_HINT}")
        self._space, self._url = space, url
        self._definition = {
            "name": name,
            "parameters": [_build_parameter(key, domain) for key, domain in space.items()],
            "metrics": [{"name": _METRIC_NAME, "objective": "maximize"}],
            "observation_budget": budget,
            "parallel_bandwidth": worker_count if url else 1,
        }
        self._observations: list[tuple[Params, float | None]] = []
        self._open_suggestions: list[tuple[Params, str]] = []  # each with its suggestion id
        with self._translate_errors():
            self._server_experiment = self._create_experiment() if url else None

    def observe(self, params: Params, score: float | None) -> None:
        """Record the result of a trial. `score` is None if it failed."""
        self._observations.append((params, score))
        if self._server_experiment:
            suggestion = next((entry for entry in self._open_suggestions if entry[0] == params), None)
            with self._translate_errors():
                self._send_observation(
                    self._server_experiment, params, score, suggestion[1] if suggestion else None
                )
            if suggestion:
                self._open_suggestions.remove(suggestion)

    def suggest(self, running: Sequence[Params], seed: int) -> Params:
        with self._translate_errors():
            suggestion = (
                self._server_experiment.suggestions().create()
                if self._server_experiment
                else self._suggest_locally(running, seed)
            )
        params = {key: self._parse_assignment(key, value) for key, value in suggestion.assignments.items()}
        self._open_suggestions.append((params, suggestion.id))
        return params

    def _suggest_locally(self, running: Sequence[Params], seed: int) -> Any:
        """The lite engine allows one open suggestion, so each call replays into a new experiment.

        The `running` trials are observed with the worst score (a constant liar), to avoid duplicates.
        """
        experiment = self._create_experiment()
        worst_score = min((score for _, score in self._observations if score is not None), default=None)
        for params, score in [*self._observations, *((pending, worst_score) for pending in running)]:
            self._send_observation(experiment, params, score, None)
        rng_state = np.random.get_state()  # noqa: NPY002 (the engine uses the global RNG)
        np.random.seed(seed)  # noqa: NPY002
        try:
            with threadpool_limits(1):  # the other cores are running trials
                return experiment.suggestions().create()
        finally:
            np.random.set_state(rng_state)  # noqa: NPY002

    def _create_experiment(self) -> Any:
        import sigopt

        try:
            connection = (
                sigopt.Connection(api_url=self._url.rstrip("/"), session=_build_retrying_session())
                if self._url
                else sigopt.Connection(driver="lite")
            )
        except ValueError:
            raise ConfigError("A SigOpt server needs the environment variable SIGOPT_API_TOKEN.") from None
        return connection.experiments(connection.experiments().create(**self._definition).id)

    def _send_observation(
        self, experiment: Any, params: Params, score: float | None, suggestion_id: str | None
    ) -> None:
        assignments = {
            key: json.dumps(value) if isinstance(self._space[key], Choice) else value
            for key, value in params.items()
        }
        point = {"suggestion": suggestion_id} if suggestion_id else {"assignments": assignments}
        result = {"failed": True} if score is None else {"values": [{"name": _METRIC_NAME, "value": score}]}
        experiment.observations().create(**point, **result)

    def _parse_assignment(self, key: str, value: Any) -> Any:
        domain = self._space[key]
        if isinstance(domain, Choice):
            return json.loads(value)
        return (round if domain.is_integer else float)(min(max(value, domain.low), domain.high))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        from sigopt.exception import SigOptException

        try:
            yield
        except SigOptException as error:
            cause = str(error).splitlines()[-1]
            engine = f"server at {self._url}" if self._url else "lite engine"
            raise ConfigError(f"The SigOpt {engine} failed: {cause}. Finished trials are kept.") from None


def _build_retrying_session() -> Any:
    """SigOpt's client retries only status 429. A repeated POST at worst duplicates a server-side record."""
    from requests import Session
    from requests.adapters import HTTPAdapter, Retry

    retry = Retry(
        total=_RETRY_COUNT,
        backoff_factor=_BACKOFF_SECONDS,
        status_forcelist=_TRANSIENT_STATUSES,
        allowed_methods=None,
        raise_on_status=False,
    )
    session = Session()
    for scheme in "http://", "https://":
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def _build_parameter(key: str, domain: Range | Choice) -> dict[str, Any]:
    if isinstance(domain, Choice):
        return {
            "name": key,
            "type": "categorical",
            "categorical_values": list(map(json.dumps, domain.values)),
        }
    parameter = {
        "name": key,
        "type": "int" if domain.is_integer else "double",
        "bounds": {"min": domain.low, "max": domain.high},
    }
    return parameter | ({"transformation": "log"} if domain.log and not domain.is_integer else {})
