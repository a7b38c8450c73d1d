"""The training loop of every network."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from eddyrec.errors import TrainingError
from eddyrec.models.fitted.trained import Arrays, Effort

# The networks are too small for more than four. With one for each core, a busy machine trains many times slower.
_THREADS = max(min((os.cpu_count() or 1) // 4, 4), 1)
_WARM_UP_STEPS = 10
_MAX_GRADIENT = 1.0


def device_for(effort: Effort) -> torch.device:
    if effort.device == "cuda" and not torch.cuda.is_available():
        raise TrainingError("The setting `device` is cuda, but torch finds no GPU.")
    return torch.device("cuda" if effort.device != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's generator for the CPU, and give the caller's state back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def _few_threads() -> Iterator[None]:
    torch.set_num_threads(min(before := torch.get_num_threads(), _THREADS))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def weights_of(network: nn.Module) -> Arrays:
    return {name: value.cpu().numpy() for name, value in network.state_dict().items()}


def set_weights(network: nn.Module, arrays: Mapping[str, np.ndarray]) -> None:
    network.load_state_dict({name: torch.tensor(arrays[name]) for name in network.state_dict()})


def train(
    network: nn.Module, batches: Iterable[tuple[float, Arrays]], effort: Effort, rate: float, decay: float
) -> None:
    """Lower `network(**batch)` by AdamW, until the batches or `effort.seconds` run out. It ends up on the CPU.

    Each batch comes with the share of the work that is done before it. The rate falls to zero with that share or with
    the time used, whichever is further on, so a run that is cut short still settles.
    """
    device = device_for(effort)
    network.to(device).train()
    optimiser = torch.optim.AdamW(network.parameters(), rate, betas=(0.9, 0.98), weight_decay=decay, fused=True)
    total, started = torch.zeros((), device=device), time.monotonic()
    with torch.enable_grad(), _few_threads():
        for number, (done, batch) in enumerate(batches, 1):
            if (done := max(done, (time.monotonic() - started) / effort.seconds)) >= 1:
                break
            optimiser.param_groups[0]["lr"] = rate * min(number / _WARM_UP_STEPS, 1) * min(2 * (1 - done), 1)
            total += step(network, optimiser, {name: _send(array, device) for name, array in batch.items()}, device)
    network.cpu().eval()
    effort.used = device.type
    if not total.isfinite():
        raise TrainingError("The loss is not a finite number.")


def step(
    network: nn.Module, optimiser: torch.optim.Optimizer, batch: dict[str, Tensor], device: torch.device
) -> Tensor:
    """One update. No value is read back, so a GPU works on while the next batch is made."""
    mixed = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    with torch.autocast("cuda", torch.bfloat16, enabled=mixed):
        loss: Tensor = network(**batch)
    optimiser.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT)
    optimiser.step()
    return loss.detach()


def _send(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
