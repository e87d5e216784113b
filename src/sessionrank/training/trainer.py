"""The training loop: one stage of one network."""

import json
import math

import numpy as np
import torch

from sessionrank.config.network import Stage
from sessionrank.data.dataset import Dataset
from sessionrank.data.examples import Examples
from sessionrank.errors import TrainingError
from sessionrank.nn.batch import to_device
from sessionrank.nn.network import Network
from sessionrank.runtime.progress import track_progress
from sessionrank.runtime.state import State, decode_text, encode_text, extract_state, flatten_state
from sessionrank.training.checkpoint import get_rng_state, set_rng_state
from sessionrank.training.lazy_adamw import ADAM_BETA2, LazyAdamW
from sessionrank.training.objective import Objective
from sessionrank.training.warm_start import select_replay_examples

_WARMUP_FRACTION = 0.05  # of a stage's steps; afterwards the learning rate falls linearly to 0
_MAX_DENSE_ID_ROWS = 100_000  # with more id embeddings, a sampled step updates only those that it reads
_MIN_STEPS_PER_EPOCH, _MIN_BATCH_SIZE = 24, 32  # with few examples, the batch size is reduced


def build_stage_examples(data: Dataset, stage: Stage, use_repeat_gate: bool = False) -> Examples:
    """Return a stage's examples. Where viewed items are masked, only a repeat gate can learn repeat views."""
    first_session = data.find_window_start(stage.days)
    target = data.task if stage.target == "purchase" else stage.target
    repeats = use_repeat_gate or data.has_repeat_labels
    examples = Examples.from_sessions(data.sessions.slice(first_session), target, repeats=repeats)
    if data.new_session_mask is not None:
        examples = select_replay_examples(examples, data.new_session_mask[first_session:])
    return examples.weight_by_recency(data.end_time) if stage.recency_weights else examples


class Trainer:
    def __init__(self, network: Network, stage: Stage, data: Dataset, examples: Examples) -> None:
        examples = network.reweight_examples(examples)
        self.network, self.stage, self.data, self.examples = network, stage, data, examples
        self.rng = np.random.default_rng(int(torch.randint(2**62, ())))  # derived from torch's seed
        self.step_count = 0
        if stage.order == "fixed":
            self.examples = examples[self.rng.permutation(len(examples))]
        max_batch_size = max(len(examples) // _MIN_STEPS_PER_EPOCH, _MIN_BATCH_SIZE)
        self.batch_size = min(network.settings.batch_size, max_batch_size)
        self.objective = Objective(network, stage, data, examples, self.batch_size)

        embedding = network.item_embedding
        embedding.add_id_embeddings(self.objective.target_items)
        embedding.sparse_gradient = (
            self.objective.sampler is not None
            and stage.optimiser == "adamw"
            and len(embedding.trained_item_indices) > _MAX_DENSE_ID_ROWS
        )
        self.lazy_optimizer = (
            LazyAdamW(embedding.id_embeddings, stage.weight_decay) if embedding.sparse_gradient else None
        )
        self.optimizer = _build_optimizer(network, stage)

    def inherit_optimizer_state(self, previous: "Trainer") -> None:
        """Reuse the optimiser state of `previous`, for all parameters whose shape is unchanged."""
        if previous.stage.optimiser == self.stage.optimiser:
            state = previous.optimizer.state
            self.optimizer.state.update({p: state[p] for p in self.network.parameters() if p in state})

    def state_dict(self) -> State:
        """Return the state between two epochs, without the network's."""
        moments = {
            str(index): {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
            for index, tensors in self.optimizer.state_dict()["state"].items()
        }
        metadata = json.dumps([self.step_count, self.rng.bit_generator.state, list(moments)])
        lazy_state = self.lazy_optimizer.state_dict() if self.lazy_optimizer else {}
        states = moments | {"rng": get_rng_state(self.network.device), "lazy": lazy_state}
        return {"metadata": encode_text(metadata)} | flatten_state(states)

    def load_state_dict(self, state: State) -> None:
        self.step_count, self.rng.bit_generator.state, indices = json.loads(decode_text(state["metadata"]))
        moments = {
            int(index): {
                name: torch.tensor(array[0] if name == "step" else array)
                for name, array in extract_state(state, index).items()
            }
            for index in indices
        }
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        if self.lazy_optimizer:
            self.lazy_optimizer.load_state_dict(extract_state(state, "lazy"))
        set_rng_state(extract_state(state, "rng"))

    def train_epoch(self, title: str) -> float:
        """Make one pass over the examples, and return the mean loss. `title` labels the progress bar."""
        examples, stage = self.examples, self.stage
        self.network.on_epoch_start()
        if stage.order == "shuffled":
            examples = examples[self.rng.permutation(len(examples))]
        # Click examples already include every prefix.
        if stage.target == "purchase" and (self.data.truncate_sessions if stage.cut == "auto" else stage.cut):
            examples = examples.truncate_inputs(self.rng)
        batches, total_loss = self._split_batches(examples), 0.0
        for indices in track_progress(batches, title):
            total_loss += self.step(examples[indices], self._get_learning_rate(len(batches)))
            self.step_count += 1
        if self.lazy_optimizer:
            self.lazy_optimizer.apply_pending_decay()
        return total_loss / len(batches)

    def _split_batches(self, examples: Examples) -> list[np.ndarray]:
        """Return each batch's example indices. A batch has one fold; they are sorted by first example."""
        folds, size = self.network.assign_folds(examples.sessions)[examples.session_indices], self.batch_size
        by_fold = [np.flatnonzero(folds == fold) for fold in range(self.network.fold_count)]
        batches = [indices[k : k + size] for indices in by_fold for k in range(0, len(indices), size)]
        return sorted(batches, key=lambda indices: indices[0])

    def _get_learning_rate(self, steps_per_epoch: int) -> float:
        stage, step = self.stage, self.step_count
        if stage.decay_every:
            return stage.rate * stage.decay ** (step // (steps_per_epoch * stage.decay_every))
        total_steps = stage.epochs * steps_per_epoch
        return stage.rate * min((step + 1) / (_WARMUP_FRACTION * total_steps), 1 - step / total_steps)

    def step(self, examples: Examples, learning_rate: float) -> float:
        """Take one optimiser step on `examples`, and return their loss."""
        network = self.network.train()
        batch = to_device(self.objective.collate(examples, self.rng), network.device)
        with self.objective.enable_autocast():
            network.on_step_start()
        loss = self.objective.compute_loss(batch)
        if not math.isfinite(loss_value := loss.item()):
            raise TrainingError(
                f"Training diverged: the loss is {loss_value}. Lower the stage's rate ({self.stage.rate:g})."
            )
        network.zero_grad()
        loss.backward()
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
        if self.lazy_optimizer:
            self.lazy_optimizer.step(learning_rate)
        network.on_optimizer_step()
        return loss_value


def _build_optimizer(network: Network, stage: Stage) -> torch.optim.Optimizer:
    embedding = network.item_embedding
    sparse_table = embedding.id_embeddings if embedding.sparse_gradient else None
    parameters = [parameter for parameter in network.parameters() if parameter is not sparse_table]
    if stage.optimiser == "sgd":
        return torch.optim.SGD(parameters, stage.rate, stage.momentum, weight_decay=stage.weight_decay)
    adam = torch.optim.AdamW if stage.optimiser == "adamw" else torch.optim.Adam
    return adam(
        parameters, stage.rate, (stage.momentum, ADAM_BETA2), weight_decay=stage.weight_decay, fused=True
    )
