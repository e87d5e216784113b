"""A network: sessionrank train custom_model.toml --plugin custom_model.py --data DATA --out MODEL"""

import torch
from torch import nn

import sessionrank


class Settings(sessionrank.ClickSettings):
    hidden_size: int = 64  # a recipe key, which `tune` can search


@sessionrank.register_model("mean-and-last")
class MeanAndLast(sessionrank.ClickNetwork):
    """The mean of the session's item vectors, corrected by an MLP on that mean and the last item."""

    settings_type = Settings

    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.mlp = nn.Sequential(
            nn.Linear(2 * settings.width, settings.hidden_size),
            nn.ReLU(),
            nn.Linear(settings.hidden_size, settings.width),
        )

    def encode(self, clicks, inputs):
        items = self.embed_inputs(inputs)  # [clicks, width]
        mean, last = clicks.compute_mean(items), clicks.select_last(items)  # [sessions, width]
        return mean + self.mlp(torch.cat([mean, last], dim=1))
