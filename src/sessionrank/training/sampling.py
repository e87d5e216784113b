"""Sampled softmax: a step scores a sample of the items, with the log-Q correction."""

import numpy as np

from sessionrank.nn.softmax import MASKED_LOGIT

_SAMPLING_EXPONENT = 0.5  # of popularity; the batch's labels already favour popular items
_SAMPLE_SIZE_MULTIPLE = 256  # oneDNN compiles code for every new shape


class NegativeSampler:
    """Samples with replacement, a Poisson-distributed number of times.

    Items are then included independently with exactly known probabilities, at a cost that does not depend
    on the catalogue size.
    """

    def __init__(
        self, target_items: np.ndarray, labels: np.ndarray, batch_size: int, sample_count: int
    ) -> None:
        """`target_items` are the sorted items of the full softmax, and `labels` those of all examples."""
        self._target_items, self._sample_count = target_items, sample_count
        label_counts = np.bincount(np.searchsorted(target_items, labels), minlength=len(target_items))
        weights = (label_counts + 1) ** _SAMPLING_EXPONENT
        self._cumulative_probabilities = np.cumsum(weights / weights.sum())[:-1]
        p_not_sampled = np.exp(-sample_count * weights / weights.sum())
        p_not_label = (1 - label_counts / len(labels)) ** batch_size
        self._log_q_correction = -np.log(1 - p_not_sampled * p_not_label).astype(np.float32)

    def sample_negatives(
        self, labels: np.ndarray, viewed_items: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a step's distinct items, and the correction to add to their logits.

        `viewed_items` and padding are included but masked, unless they are also sampled or a label.
        """
        items = self._target_items
        sampled = self._cumulative_probabilities.searchsorted(
            np.sort(rng.random(rng.poisson(self._sample_count)))
        )
        unmasked = np.union1d(sampled, items.searchsorted(labels))
        included = np.union1d(unmasked, items.searchsorted(viewed_items))
        padding = np.setdiff1d(
            np.arange(min(len(included) + _SAMPLE_SIZE_MULTIPLE, len(items))), included, True
        )
        included = np.union1d(included, padding[: -len(included) % _SAMPLE_SIZE_MULTIPLE])
        correction = np.full(len(included), MASKED_LOGIT, np.float32)
        correction[included.searchsorted(unmasked)] = self._log_q_correction[unmasked]
        return items[included], correction
