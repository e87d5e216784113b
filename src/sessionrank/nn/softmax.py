"""The output softmax: probabilities for inference, and the loss for training."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sessionrank.data.score_matrix import Cells
from sessionrank.nn.batch import BatchArray
from sessionrank.nn.functional import linear, segment_softmax
from sessionrank.nn.network import Encoding

MASKED_LOGIT = -1e4  # finite, so that a fully masked row is still a distribution


class InSessionCells(NamedTuple):
    """The cells of the logit matrix that `Encoding.in_session_logits` replaces."""

    rows: BatchArray
    columns: BatchArray
    logit_indices: BatchArray  # into `in_session_logits`, whose other entries have no column


class RepeatCells(NamedTuple):
    """The distinct cells of viewed items, over which the repeat gate runs a second softmax."""

    rows: BatchArray
    columns: BatchArray
    has_cells: BatchArray  # bool [sessions]
    in_session_indices: BatchArray  # the index here of each of the `InSessionCells`, or None


class SoftmaxIndex(NamedTuple):
    """The index arrays of a softmax over a logit matrix [sessions, items]."""

    masked_cells: tuple[BatchArray, BatchArray]
    in_session_cells: InSessionCells | None = None
    repeat_cells: RepeatCells | None = None  # if set, the repeat gate is used
    log_q_correction: BatchArray = None  # [items], added to the logits of a sampled softmax


def collate_softmax(
    shape: tuple[int, int],
    masked_cells: Cells,
    item_columns: np.ndarray,
    in_session_items: Cells | None = None,
    use_repeat_gate: bool = False,
    log_q_correction: np.ndarray | None = None,
) -> SoftmaxIndex:
    """Build the index arrays of a softmax.

    Args:
        shape: The session count and the item count of the logit matrix.
        masked_cells: The cells to exclude or, with `use_repeat_gate`, to move to the second softmax.
        item_columns: Each catalogue item's column, or -1.
        in_session_items: The result of `Network.get_in_session_items`.
        use_repeat_gate: Whether to mix in a softmax over `masked_cells`.
        log_q_correction: For each column of a sampled softmax, the term to add to its logits.
    """
    (session_count, item_count), in_session, repeats = shape, None, None
    if in_session_items is not None:
        rows, columns = in_session_items[0], item_columns[in_session_items[1]]
        indices = np.flatnonzero(columns >= 0)
        in_session = InSessionCells(rows[indices], columns[indices], indices)
    if use_repeat_gate:
        flat_cells = np.unique(masked_cells[0].astype(np.int64) * item_count + masked_cells[1])
        rows, columns = np.divmod(flat_cells, item_count)
        in_session_indices = in_session and flat_cells.searchsorted(
            in_session.rows.astype(np.int64) * item_count + in_session.columns
        )
        repeats = RepeatCells(
            rows, columns, np.bincount(rows, minlength=session_count) > 0, in_session_indices
        )
    return SoftmaxIndex(masked_cells, in_session, repeats, log_q_correction)


def compute_probabilities(
    encoding: Encoding, item_vectors: Tensor, index: SoftmaxIndex, repeat_gate: nn.Module
) -> Tensor:
    """Return [sessions, items]: the weighted average of the views' probabilities. Not differentiable."""
    weights = encoding.view_weights[:, None]  # [views, 1 or sessions]
    in_session_logits = _select_in_session_logits(encoding, index)
    if repeats := index.repeat_cells:
        explore_weights, repeat_probabilities = _apply_repeat_gate(
            encoding, item_vectors, in_session_logits, repeats, repeat_gate
        )
        weights = weights * explore_weights
    total, *other_views = _compute_view_probabilities(
        encoding.vectors, item_vectors, in_session_logits, index
    )
    total *= weights[0, :, None]
    for view, probabilities in enumerate(other_views, 1):
        total.addcmul_(probabilities, weights[view, :, None])
    if repeats:
        total[repeats.rows, repeats.columns] = repeat_probabilities
    return total


def compute_label_loss(
    encoding: Encoding,
    item_vectors: Tensor,
    index: SoftmaxIndex,
    repeat_gate: nn.Module,
    label_columns: Tensor,
    precision: torch.dtype,
) -> Tensor:
    """Return [sessions]: the negative log of each label's probability, averaged over the views."""
    in_session_logits = _select_in_session_logits(encoding, index)
    log_probabilities = _LabelLogProbability.apply(
        encoding.vectors.to(precision), item_vectors.to(precision), in_session_logits, index, label_columns
    )
    weighted = encoding.view_weights[:, None] * log_probabilities.exp()  # [views, sessions]
    if (repeats := index.repeat_cells) is None:
        return -weighted.sum(dim=0).log()
    explore_weights, repeat_probabilities = _apply_repeat_gate(
        encoding, item_vectors, in_session_logits, repeats, repeat_gate
    )
    is_label = repeats.columns == label_columns[repeats.rows]
    total = (
        (weighted * explore_weights).sum(dim=0).index_add(0, repeats.rows, repeat_probabilities * is_label)
    )
    return -total.clamp_min(1e-30).log()


def _select_in_session_logits(encoding: Encoding, index: SoftmaxIndex) -> Any:
    """Return the logits of `index.in_session_cells`, or None."""
    if index.in_session_cells is None:
        return None
    assert encoding.in_session_logits is not None
    return encoding.in_session_logits[index.in_session_cells.logit_indices]


def _compute_view_probabilities(
    vectors: Tensor, item_vectors: Tensor, in_session_logits: Tensor, index: SoftmaxIndex
) -> Tensor:
    """Return [views, sessions, items]. This is the largest tensor of a step, so it is computed in place."""
    logits = linear(vectors.flatten(0, 1), item_vectors).unflatten(0, vectors.shape[:2])
    if index.log_q_correction is not None:
        logits += index.log_q_correction.to(logits.dtype)
    if cells := index.in_session_cells:
        logits[:, cells.rows, cells.columns] = in_session_logits.to(logits.dtype)
    logits[:, index.masked_cells[0], index.masked_cells[1]] = MASKED_LOGIT
    return torch.softmax(logits, -1, out=logits)


def _apply_repeat_gate(
    encoding: Encoding, item_vectors: Tensor, in_session_logits: Tensor, cells: RepeatCells, gate: nn.Module
) -> tuple[Tensor, Tensor]:
    """Return the weight of the softmax over unviewed items [views, sessions], and each cell's probability."""
    vectors = encoding.vectors
    gate_logits = gate(vectors)[..., 0]  # [views, sessions]
    explore_weights = torch.where(cells.has_cells, (-gate_logits).sigmoid(), 1)
    logits = (vectors.index_select(1, cells.rows) * item_vectors.index_select(0, cells.columns)).sum(dim=2)
    if cells.in_session_indices is not None:
        replacements = in_session_logits.to(logits.dtype).expand(len(logits), -1)
        logits = logits.index_copy(1, cells.in_session_indices, replacements)
    probabilities = segment_softmax(logits.T, cells.rows, vectors.shape[1]).T  # [views, cells]
    repeat_weights = gate_logits.sigmoid().index_select(1, cells.rows)
    return explore_weights, encoding.view_weights @ (repeat_weights * probabilities)


class _LabelLogProbability(torch.autograd.Function):
    """Allocates one [views, sessions, items] tensor, where autograd would allocate five."""

    @staticmethod
    def forward(
        ctx: Any,
        vectors: Tensor,
        item_vectors: Tensor,
        in_session_logits: Tensor,
        index: SoftmaxIndex,
        label_columns: Tensor,
    ) -> Tensor:
        residual = _compute_view_probabilities(vectors, item_vectors, in_session_logits, index)
        label_cells = slice(None), torch.arange(len(label_columns), device=vectors.device), label_columns
        probabilities = residual[label_cells].float()
        residual[label_cells] -= 1  # now the negative gradient of each log probability by its logits
        ctx.in_session_cells = cells = index.in_session_cells
        if cells:
            ctx.in_session_residual = residual[:, cells.rows, cells.columns]
            residual[:, cells.rows, cells.columns] = 0
        ctx.save_for_backward(vectors, item_vectors, residual.flatten(0, 1))
        return probabilities.clamp_min(1e-30).log()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        vectors, item_vectors, residual = ctx.saved_tensors
        factor = -grad[..., None].to(vectors.dtype)  # applied to the smaller operand of each product
        grad_vectors = factor * (residual @ item_vectors).view_as(vectors)
        grad_items = residual.T @ (factor * vectors).flatten(0, 1)
        cells = ctx.in_session_cells
        grad_in_session = cells and -(grad[:, cells.rows] * ctx.in_session_residual).sum(dim=0)
        return grad_vectors, grad_items, grad_in_session, None, None
