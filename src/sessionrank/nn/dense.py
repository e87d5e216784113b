"""Fully connected layers, for inputs whose row count varies between batches."""

from torch import Tensor, nn
from torch.nn import functional as F

from sessionrank.nn.functional import dropout, linear


class Dense(nn.Linear):
    """A linear layer without bias. With `zero_init`, a residual block starts as the identity."""

    def __init__(self, input_width: int, output_width: int, zero_init: bool = False) -> None:
        super().__init__(input_width, output_width, bias=False)
        if zero_init:
            nn.init.zeros_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight)


class FeedForward(nn.Module):
    """x + gain * MLP(LayerNorm(x))."""

    def __init__(self, width: int, hidden_width: int, dropout_rate: float, gain: float = 1.0) -> None:
        super().__init__()
        self.dropout_rate, self.gain = dropout_rate, gain
        self.up, self.down = Dense(width, hidden_width), Dense(hidden_width, width, zero_init=True)

    def forward(self, x: Tensor) -> Tensor:
        update = self.down(self.up(F.layer_norm(x, x.shape[1:])).relu_())
        return x.add(dropout(update, self.dropout_rate, self.training), alpha=self.gain)
