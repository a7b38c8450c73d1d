"""Networks that read a user's steps, oldest first, and sum up what came until some of them.

Each takes (sequences, steps, WIDTH) with any padding after the last step, and `places` in its first two dimensions,
flattened. It returns a state for each place, which depends on nothing later in the sequence.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from eddyrec.models.sequence.attention import OWN_SHARE, SLOPES, WIDTH


class Encoder(nn.Module):
    width: int  # of a state
    one_place = False  # whether each place costs as much as a whole sequence


def _at(states: Tensor, places: Tensor) -> Tensor:
    return states.flatten(0, 1).index_select(0, places)


def _distances(steps: Tensor) -> Tensor:
    """How far back each step (column) lies from each step (row); infinite if it lies ahead."""
    numbers = torch.arange(steps.shape[1], device=steps.device, dtype=steps.dtype)
    back = numbers[:, None] - numbers
    return back.masked_fill(back < 0, torch.inf)


class AdditiveAttention(nn.Module):
    """At each step, the mean of the states so far, weighted by a softmax over a . tanh(W h + b)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.weigh = nn.Linear(width, width), nn.Linear(width, 1, bias=False)

    def forward(self, states: Tensor) -> Tensor:
        energies = self.weigh(torch.tanh(self.project(states))).transpose(1, 2)  # (sequences, 1, steps)
        return torch.where(_distances(states).isinf(), -torch.inf, energies).softmax(dim=2) @ states


class Recurrent(Encoder):
    """An LSTM or a GRU: its last state, or attention over all its states."""

    def __init__(self, cell: type[nn.LSTM] | type[nn.GRU], attention: bool, width: int = WIDTH) -> None:
        super().__init__()
        self.width, self.cell = width, cell(width, width, batch_first=True)
        self.attention = AdditiveAttention(width) if attention else nn.Identity()

    def forward(self, steps: Tensor, places: Tensor) -> Tensor:
        return _at(self.attention(self.cell(steps)[0]), places)


class Bidirectional(Encoder):
    """The final states of an LSTM that reads up to a place, and of one that reads back from it."""

    one_place = True

    def __init__(self, width: int = WIDTH) -> None:
        super().__init__()
        self.width = 2 * width
        self.forwards, self.backwards = (Recurrent(nn.LSTM, False, width) for _ in range(2))

    def forward(self, steps: Tensor, places: Tensor) -> Tensor:
        length, numbers = steps.shape[1], torch.arange(max(steps.shape[1], len(places)), device=steps.device)
        lasts = places % length
        mirrored = steps.flatten(0, 1)[places[:, None] - torch.minimum(numbers[:length], lasts[:, None])]
        back = self.backwards(mirrored, numbers[: len(places)] * length + lasts)
        return torch.cat([self.forwards(steps, places), back], dim=1)


class Transformer(Encoder):
    """One layer of causal self-attention; a second measured no better. Order enters as a penalty on distance (ALiBi).

    It starts out as a recency-weighted mean of the steps, which is most of what it has to learn.
    """

    width = WIDTH

    def __init__(self) -> None:
        super().__init__()
        self.norm, self.split = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.join, self.out = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.ReLU())
        self.slopes = nn.Buffer(-torch.tensor(SLOPES)[None, :, None, None], persistent=False)
        with torch.no_grad():
            self.split.weight.mul_(0.3)[2 * WIDTH :] = self.join.weight[:] = torch.eye(WIDTH)
            self.out.weight.zero_()

    def forward(self, steps: Tensor, places: Tensor) -> Tensor:
        query, key, value = self.split(self.norm(steps)).unflatten(2, (3, len(SLOPES), -1)).permute(2, 0, 3, 1, 4)
        bias = (self.slopes * _distances(steps)).to(query.dtype)
        mixed = functional.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2)
        states = OWN_SHARE * _at(steps, places) + self.join(_at(mixed, places))
        return states + self.out(self.feed(states))


ENCODERS: dict[str, Callable[[], Encoder]] = {
    "transformer": Transformer,
    "lstm": lambda: Recurrent(nn.LSTM, attention=False),
    "gru": lambda: Recurrent(nn.GRU, attention=False),
    "lstm_attention": lambda: Recurrent(nn.LSTM, attention=True),
    "gru_attention": lambda: Recurrent(nn.GRU, attention=True),
    "bilstm": Bidirectional,
}
