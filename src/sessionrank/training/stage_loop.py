"""The epoch loop of one training stage: validation, early stopping, history and checkpoints."""

import time
from collections.abc import Callable
from typing import Any

from sessionrank.runtime.progress import log
from sessionrank.training.checkpoint import Checkpoint, TrainingState
from sessionrank.training.trainer import Trainer


def run_stage(
    trainer: Trainer,
    state: TrainingState,
    run_name: str,
    run_title: str,
    validate: Callable[[], float] | None,
    checkpoint: Checkpoint | None,
    on_epoch_end: Callable[[dict[str, Any]], None] | None,
) -> None:
    """Train the remaining epochs of a stage.

    Args:
        trainer: Holds the network and the stage's settings.
        state: The state to continue from. It is updated in place.
        run_name: The value of "run" in the history entries.
        run_title: The prefix of log messages.
        validate: Returns the network's validation MRR@100. It enables early stopping, after which the best
            epoch's weights are restored: those from before the stage, if no epoch improved the score.
        checkpoint: Receives `state` after every epoch.
        on_epoch_end: Receives every new history entry.
    """
    network, stage = trainer.network, trainer.stage
    if validate and not state.epoch:
        state.states["best"] = network.get_parameter_state()
    while state.epoch < stage.epochs and not (validate and state.epoch - state.best_epoch >= stage.patience):
        state.epoch += 1
        title = f"{run_title}, {state.stage}, epoch {state.epoch} of {stage.epochs}"
        start_time = time.perf_counter()
        loss = trainer.train_epoch(title)
        seconds = time.perf_counter() - start_time
        score = validate() if validate else None
        best_score = max((entry["mrr@100"] for entry in state.history if entry["best"]), default=-1.0)
        if is_best := score is not None and bool(score > best_score):
            state.best_epoch, state.states["best"] = state.epoch, network.get_parameter_state()

        results = {"loss": loss, "mrr@100": score, "seconds": seconds, "best": is_best}
        state.history.append({"run": run_name, "stage": state.stage, "epoch": state.epoch, **results})
        if checkpoint:
            state.states |= {"network": network.get_parameter_state(), "trainer": trainer.state_dict()}
            checkpoint.save(state)
        score_text = "" if score is None else f", validation MRR@100 {score:.4f}"
        log.info(f"{title}: loss {loss:.3f}{score_text}, {seconds:.1f} s")
        if on_epoch_end:
            on_epoch_end(state.history[-1])
    if validate:
        network.load_parameter_state(state.states["best"])
        state.epochs[state.stage] = state.best_epoch
        if not state.best_epoch:
            log.warning(f"Note: stage '{state.stage}' did not improve validation, so it is reverted")
