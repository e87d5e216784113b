"""The recommender that wraps any network: training jobs, stages, scoring and state."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import dropwhile
from typing import Any, Self

import numpy as np
import torch

from sessionrank.config.network import NetworkSettings, Stage
from sessionrank.data.catalogue import Catalogue
from sessionrank.data.dataset import Dataset
from sessionrank.data.examples import Examples
from sessionrank.data.score_matrix import Scorer
from sessionrank.data.split import Holdout
from sessionrank.errors import TrainingError
from sessionrank.evaluation.metrics import compute_primary_score
from sessionrank.jobs.job import Job
from sessionrank.models.ranking import compute_holdout_ranks
from sessionrank.models.recommender import DEFAULT_CONTEXT, EpochCallback, Recommender, TrainingContext
from sessionrank.nn.network import Network
from sessionrank.nn.scoring import build_network_scorer
from sessionrank.runtime.hashing import compute_digest
from sessionrank.runtime.progress import log
from sessionrank.runtime.state import State, decode_text, encode_text
from sessionrank.runtime.threads import sync_thread_counts
from sessionrank.training.checkpoint import Checkpoint, TrainingState, get_rng_state, set_rng_state
from sessionrank.training.hardware import (
    configure_malloc,
    get_inference_device,
    get_training_device,
    get_training_precision,
)
from sessionrank.training.stage_loop import run_stage
from sessionrank.training.trainer import Trainer, build_stage_examples
from sessionrank.training.warm_start import build_fine_tuning_stages, remap_embeddings

TrainerFactory = Callable[[Network, Stage, Dataset, Examples], Trainer]


class NeuralRecommender(Recommender[NetworkSettings]):
    def __init__(
        self,
        network_type: type[Network],
        settings: NetworkSettings,
        catalogue: Catalogue,
        plugin_digest: str = "",
    ) -> None:
        super().__init__(settings, catalogue)
        sync_thread_counts()
        if not settings.is_reference:
            configure_malloc()
        self._network_type, self._plugin_digest = network_type, plugin_digest
        self.network = self._build_network()
        self.epochs: dict[str, int] = {}  # by stage name: the epoch count that validation selected

    def _build_network(self) -> Network:
        with _fork_seeded_rng(self.settings.seed):
            return self._network_type(self.settings, self.catalogue).to(get_inference_device(self.settings))

    def fit(
        self, data: Dataset, validation: Holdout | None, context: TrainingContext = DEFAULT_CONTEXT
    ) -> None:
        self.history = []
        self._load_job_result(next(self.iter_fit_jobs(data, validation, context)), context)

    def refit(self, data: Dataset, context: TrainingContext = DEFAULT_CONTEXT) -> None:
        self._load_job_result(next(self.iter_refit_jobs(data, context)), context)

    def fit_incremental(self, base: Self, data: Dataset, context: TrainingContext = DEFAULT_CONTEXT) -> None:
        self._load_job_result(next(self.iter_incremental_jobs(base, data, context)), context)
        self.epochs = base.epochs

    def iter_fit_jobs(
        self, data: Dataset, validation: Holdout | None, context: TrainingContext
    ) -> Iterator[Job]:
        yield self._build_job(context, data, self.settings.stages, validation, "fit")

    def iter_refit_jobs(self, data: Dataset, context: TrainingContext) -> Iterator[Job]:
        """Train from scratch for the selected epochs. Continuing from the fitted weights scores lower."""
        stages = {
            name: stage.model_copy(update={"epochs": self.epochs[name]})
            for name, stage in self.settings.stages.items()
        }
        yield self._build_job(context, data, stages, None, "refit")

    def iter_incremental_jobs(self, base: Self, data: Dataset, context: TrainingContext) -> Iterator[Job]:
        stages = build_fine_tuning_stages(self.settings.stages, base.epochs, data)
        yield self._build_job(
            context, data, stages, None, "update", remap_embeddings(base.network, self._build_network())
        )

    def _build_job(
        self,
        context: TrainingContext,
        data: Dataset,
        stages: Mapping[str, Stage],
        validation: Holdout | None,
        run: str,
        initial_state: State | None = None,
    ) -> Job:
        device = get_training_device(self.settings)
        hardware = device.type, str(get_training_precision(self.settings, device))
        code_identity = self._network_type.__name__, self._plugin_digest
        training_data = data.sessions, data.truncate_sessions, data.task, data.new_session_mask
        recipe = code_identity, self.settings, list(stages.values()), run, hardware
        inputs = recipe, self.catalogue, training_data, validation, sorted((initial_state or {}).items())
        cache = context.runner.checkpoint_cache
        function = partial(
            _train_to_state,
            partial(NeuralRecommender, self._network_type, self.settings, self.catalogue),
            self.member_path,
            Checkpoint(cache, compute_digest([inputs, "checkpoint"])) if cache else None,
            data=data,
            stages=stages,
            validation=validation,
            run=run,
            initial_state=initial_state,
            on_epoch_end=context.on_epoch_end,
        )
        return Job(f"{self.member_path} {run}".strip(), function, inputs, len(data.sessions.item_indices))

    def _load_job_result(self, job: Job, context: TrainingContext) -> None:
        state = context.runner.get_or_compute(job)
        self.network = self._build_network()
        self.load_state_dict(state)
        self.history = self.history + json.loads(decode_text(state["history"]))

    def train(
        self,
        data: Dataset,
        stages: Mapping[str, Stage],
        validation: Holdout | None = None,
        run: str = "fit",
        initial_state: State | None = None,
        trainer_factory: TrainerFactory = Trainer,
        checkpoint: Checkpoint | None = None,
        on_epoch_end: EpochCallback | None = None,
    ) -> None:
        """Run `stages` in this process, from random weights, `initial_state` or `checkpoint`.

        `run` is "fit", "refit" or "update", and labels the history entries.
        """
        device, title = get_training_device(self.settings), f"{self.member_path} {run}".strip()
        data = data.apply_filters(self.settings.fewest_events, self.settings.shortest_session)
        self.epochs = {name: stage.epochs for name, stage in stages.items()}
        validate = None if validation is None else partial(self._compute_validation_score, data, validation)
        previous_trainer, skipped_stages = None, []
        with _fork_seeded_rng(self.settings.seed, device):
            self.network = self._network_type(self.settings, self.catalogue).to(device)
            self.network.fit_statistics(data)
            if initial_state:
                self.network.load_parameter_state(initial_state)
            if saved_state := checkpoint and checkpoint.load(title):
                self.history, self.epochs = saved_state.history, saved_state.epochs
                self.network.load_parameter_state(saved_state.states["network"])
                # The stage's trainer must be constructed from the same random state as before.
                set_rng_state(saved_state.states["initial_rng_state"])
            for name in dropwhile(lambda name: saved_state and name != saved_state.stage, stages):
                if not (stage := stages[name]).epochs:
                    skipped_stages.append(f"{name} (epochs=0)")
                    continue
                if not len(examples := build_stage_examples(data, stage, self.network.use_repeat_gate)):
                    days = "" if stage.days is None else f"days={stage.days:g}, "
                    skipped_stages.append(f"{name} ({days}0 examples)")
                    log.warning(f"Note: stage '{name}' is skipped ({days}0 examples)")
                    continue
                initial_states = {"initial_rng_state": get_rng_state(device)}
                state = TrainingState(name, history=self.history, epochs=self.epochs, states=initial_states)
                trainer = trainer_factory(self.network, stage, data, examples)
                if stage.resume and previous_trainer:
                    trainer.inherit_optimizer_state(previous_trainer)
                if saved_state and saved_state.stage == name:
                    state = saved_state
                    trainer.load_state_dict(state.states["trainer"])
                run_stage(trainer, state, run, title, validate, checkpoint, on_epoch_end)
                previous_trainer = trainer
        if not len(self.network.item_embedding.trained_item_indices):
            raise TrainingError(
                f"No training stage ran: {', '.join(skipped_stages)}. "
                "Set stages.NAME.epochs >= 1 or increase stages.NAME.days."
            )

    def _compute_validation_score(self, train_data: Dataset, validation: Holdout) -> float:
        return compute_primary_score(compute_holdout_ranks(self, train_data, validation))

    def get_known_item_mask(self) -> np.ndarray:
        return (self.network.item_embedding.id_rows >= 0) | self.catalogue.has_attributes

    def build_scorer(self, candidates: np.ndarray) -> Scorer:
        return build_network_scorer(self.network, candidates, exact=False)

    def build_exact_scorer(self, candidates: np.ndarray) -> Scorer:
        return build_network_scorer(self.network, candidates, exact=True)

    def state_dict(self) -> State:
        return self.network.export_state() | {"epochs": encode_text(json.dumps(self.epochs))}

    def load_state_dict(self, state: State) -> None:
        self.network.import_state(state)
        self.epochs = json.loads(decode_text(state["epochs"]))


def _train_to_state(
    create_recommender: Callable[[], NeuralRecommender],
    member_path: str,
    checkpoint: Checkpoint | None,
    **arguments: Any,
) -> State:
    recommender = create_recommender()
    recommender.member_path = member_path
    recommender.train(checkpoint=checkpoint, **arguments)
    if checkpoint:
        checkpoint.delete()
    return recommender.state_dict() | {"history": encode_text(json.dumps(recommender.history))}


@contextmanager
def _fork_seeded_rng(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's generators with `seed`, and restore the caller's random state on exit."""
    gpu_indices = [torch.cuda.current_device()] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpu_indices):
        torch.default_generator.manual_seed(seed)
        if gpu_indices:
            torch.cuda.manual_seed(seed)
        yield
