"""SIMD inference for LightGBM trees. LightGBM's predictor takes one row at a time, and branches per split."""

from collections.abc import Iterator

import numpy as np

from sessionrank.kernels.compiler import parallel, prange
from sessionrank.kernels.cpu.simd import LANES, broadcast_scalar, load, multiply_add, select_greater, store
from sessionrank.kernels.ragged import compute_offsets

Array = np.ndarray
_LEAF = -1  # the feature index of a leaf step
_TREE_KEYS = ("split_feature", "split_gain", "threshold", "left_child", "right_child", "leaf_value")


class Forest:
    """Trees as stack-machine programs: a leaf pushes its value, and a split selects one of the top two.

    A program runs on `LANES` rows at once. No feature may be NaN.
    """

    def __init__(self, model_text: str) -> None:
        """`model_text` is LightGBM's text format, with numerical splits only. LightGBM is not loaded."""
        self._trees = _parse_trees(model_text)
        programs = [list(_iter_steps(tree))[::-1] for tree in self._trees]
        self._offsets = compute_offsets(np.array([len(program) for program in programs]))
        steps = (step for program in programs for step in program)
        self._feature_indices, exact_operands = map(np.array, zip(*steps, strict=True))
        # A threshold rounded down to float32 splits float32 features exactly as its float64 value does.
        rounded = exact_operands.astype(np.float32)
        must_round_down = (self._feature_indices != _LEAF) & (rounded > exact_operands)
        self._operands = np.where(must_round_down, np.nextafter(rounded, -np.inf), rounded)

    def __call__(self, features: Array) -> Array:
        """Return the sum of the tree outputs for each row of `features`, float32 [rows, features]."""
        sums = np.empty(len(features) + -len(features) % LANES, np.float32)
        max_step_count = int(np.diff(self._offsets).max())
        _sum_trees(self._offsets, self._feature_indices, self._operands, max_step_count, features, sums)
        return sums[: len(features)]

    def sum_gains(self, feature_count: int) -> Array:
        """Return the total gain of the splits on each feature."""
        features, gains = (
            np.concatenate([tree[key] for tree in self._trees]) for key in ("split_feature", "split_gain")
        )
        return np.bincount(features.astype(np.int64), gains, feature_count)


def _parse_trees(model_text: str) -> list[dict[str, list[float]]]:
    """Parse the blocks of KEY=VALUES lines that start with "Tree=", one per tree."""
    blocks = model_text.partition("\nend of trees")[0].split("\nTree=")[1:]
    trees = [dict(line.partition("=")[::2] for line in block.splitlines()) for block in blocks]
    return [{key: list(map(float, tree[key].split())) for key in _TREE_KEYS} for tree in trees]


def _iter_steps(tree: dict[str, list[float]]) -> Iterator[tuple[int, float]]:
    """Yield (feature index, threshold) for a split and (_LEAF, value) for a leaf, in reverse post-order."""
    stack = [0 if tree["split_feature"] else ~0]  # a negative node index is the complement of a leaf index
    while stack:
        if (node := stack.pop()) < 0:
            yield _LEAF, tree["leaf_value"][~node]
        else:
            yield int(tree["split_feature"][node]), tree["threshold"][node]
            stack += int(tree["left_child"][node]), int(tree["right_child"][node])


@parallel
def _sum_trees(
    offsets: Array, feature_indices: Array, operands: Array, max_step_count: int, rows: Array, sums: Array
) -> None:
    for block in prange(len(sums) // LANES):
        first_row = np.int64(block) * LANES
        columns, stack = (
            np.empty((rows.shape[1], LANES), np.float32),
            np.empty(max_step_count * LANES, np.float32),
        )
        for lane in range(LANES):
            row = first_row + lane if first_row + lane < len(rows) else 0
            for column in range(rows.shape[1]):
                columns[column, lane] = rows[row, column]
        total = broadcast_scalar(0)
        for tree in range(len(offsets) - 1):
            top, stack_size = broadcast_scalar(0), 0
            for step in range(np.uint64(offsets[tree]), np.uint64(offsets[tree + 1])):
                if feature_indices[step] == _LEAF:
                    store(stack, stack_size, top)
                    top, stack_size = broadcast_scalar(operands[step]), stack_size + LANES
                else:
                    stack_size -= LANES
                    values = load(columns, feature_indices[step] * LANES)
                    top = select_greater(
                        values, broadcast_scalar(operands[step]), top, load(stack, stack_size)
                    )
            total = multiply_add(total, top, broadcast_scalar(1))
        store(sums, first_row, total)
