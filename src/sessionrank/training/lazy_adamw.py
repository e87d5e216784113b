"""AdamW for a large table, at a cost proportional to the number of rows that a step reads."""

import math

import torch
from torch import Tensor

from sessionrank.runtime.state import State

ADAM_BETA2 = 0.999
_EPSILON = 1e-8


class LazyAdamW:
    """AdamW without momentum. A row without a gradient only decays, which is deferred to its next update.

    Momentum would distribute the same update over later iterations.
    """

    def __init__(self, table: Tensor, weight_decay: float) -> None:
        self.table, self.weight_decay, self.step_count = table, weight_decay, 0
        self._second_moments = torch.zeros_like(table)
        # The cumulative log decay of the weights and of the second moments: in total, and applied per row.
        self._total_log_decay = torch.zeros(2, dtype=torch.float64, device=table.device)
        self._applied_log_decay = self._total_log_decay.repeat(len(table), 1)

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        assert self.table.grad is not None
        self.table.grad = grad = self.table.grad.coalesce()
        rows, values = grad.indices()[0], grad.values()
        self.step_count += 1
        log_weight_decay = math.log(max(1 - learning_rate * self.weight_decay, _EPSILON))
        self._total_log_decay += self._total_log_decay.new_tensor([log_weight_decay, math.log(ADAM_BETA2)])
        decay = (self._total_log_decay - self._applied_log_decay.index_select(0, rows)).exp().float()
        self._applied_log_decay[rows] = self._total_log_decay

        second_moments = self._second_moments.index_select(0, rows).mul_(decay[:, 1:])
        second_moments.addcmul_(values, values, value=1 - ADAM_BETA2)
        self._second_moments.index_copy_(0, rows, second_moments)
        bias_correction = math.sqrt(1 - ADAM_BETA2**self.step_count)
        weights = self.table.index_select(0, rows).mul_(decay[:, :1])
        denominators = second_moments.sqrt_().add_(_EPSILON * bias_correction)
        weights.addcdiv_(values, denominators, value=-learning_rate * bias_correction)
        self.table.index_copy_(0, rows, weights)

    @torch.no_grad()
    def apply_pending_decay(self) -> None:
        """Apply the deferred decay to the weights and second moments of every row."""
        decay = (self._total_log_decay - self._applied_log_decay).exp().float()
        self.table.mul_(decay[:, :1])
        self._second_moments.mul_(decay[:, 1:])
        self._total_log_decay.zero_()
        self._applied_log_decay.zero_()

    def state_dict(self) -> State:
        """Call `apply_pending_decay` first."""
        return {
            "second_moments": self._second_moments.cpu().numpy(),
            "step_count": torch.tensor([self.step_count]).numpy(),
        }

    def load_state_dict(self, state: State) -> None:
        self._second_moments = self.table.new_tensor(state["second_moments"])
        self.step_count = int(state["step_count"][0])
