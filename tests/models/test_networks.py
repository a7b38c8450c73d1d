"""The networks, their batches and the training loop, each alone."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from eddyrec.errors import TrainingError
from eddyrec.models import sequence
from eddyrec.models.arrays import starts_of
from eddyrec.models.fitted.trained import Effort
from eddyrec.models.neural import loop
from eddyrec.models.neural.encoders import ENCODERS, WIDTH, AdditiveAttention, Bidirectional, Recurrent
from eddyrec.models.neural.next_item import Network, fit
from eddyrec.models.sequence import attention
from eddyrec.models.sequence.batches import STEPS, Sequences, training_batches
from eddyrec.models.sequence.next_item import NextItem


def halves(network):
    """One unit, with weights of 0.5 and no biases, on the inputs 1 and 2."""
    for name, values in network.named_parameters():
        nn.init.constant_(values, 0 if "bias" in name else 0.5)
    return lambda *places: network(torch.tensor([[[1.0], [2.0]]]), torch.tensor(places)).flatten().tolist()


def test_the_cells_give_the_worked_values():
    assert halves(Recurrent(nn.LSTM, False, 1))(0, 1) == pytest.approx([0.174270, 0.500859], abs=1e-6)
    assert halves(Recurrent(nn.GRU, False, 1))(0, 1) == pytest.approx([0.174468, 0.329078], abs=1e-6)
    assert halves(Bidirectional(1))(1) == pytest.approx([0.500859, 0.428326], abs=1e-6)


def test_attention_gives_the_worked_values():
    attention = AdditiveAttention(2)
    weights = {"project.weight": torch.eye(2), "project.bias": torch.zeros(2), "weigh.weight": torch.tensor([[1.0, 2]])}
    attention.load_state_dict(weights)
    first, second = attention(torch.tensor([[[1.0, 0], [0, 1], [1, 1]]]))[0, -1].tolist()
    assert (first, second) == pytest.approx((0.722885, 0.870609), abs=1e-6)
    assert (1 - second, 1 - first, first + second - 1) == pytest.approx((0.129391, 0.277115, 0.593494), abs=1e-6)


@pytest.mark.parametrize("kind", ENCODERS)
def test_a_state_depends_on_no_later_step_and_no_other_sequence(kind):
    with loop.seeded(0):
        encoder, steps = ENCODERS[kind](), torch.randn(3, 9, WIDTH)
    together = encoder(steps, torch.tensor([0, 9 + 4, 18 + 8]))
    alone = [encoder(steps[None, n, : last + 1], torch.tensor([last])) for n, last in enumerate([0, 4, 8])]
    torch.testing.assert_close(together, torch.cat(alone), atol=1e-5, rtol=1e-4)


def sequences_of(users, moments=None, known=None, repeats=False):
    keys = np.concatenate(users)
    every = np.ones(len(keys), np.bool_)
    moments = np.arange(len(keys)) if moments is None else moments
    inputs = np.arange(len(keys), dtype=np.float32)[:, None] / len(keys)
    starts = starts_of([len(own) for own in users])
    return Sequences(keys, inputs, moments, starts, every if known is None else known, every, repeats)


def ordered(items=4):
    """Items n, 100 + n and 200 + n in a row; or 100 + n, n and 300 + n."""
    rows = [[[n, 100 + n, 200 + n], [100 + n, n, 300 + n]] for n in range(1, items + 1)]
    return np.array(rows).reshape(-1, 3)


def predictions(arrays, users):
    network, lows = NextItem(arrays), 3 * np.arange(len(users))
    states = network.states(users.ravel(), np.full((users.size, 1), 0.5, np.float32), lows, lows + 2)
    scores = states @ network.vectors[1:].T + network.biases[1:]
    scores[(network.keys == users[:, :1]) | (network.keys == users[:, 1:2])] = -np.inf
    return network.keys[scores.argmax(axis=1)].tolist()


@pytest.mark.parametrize("kind", ENCODERS)
def test_each_network_learns_a_planted_order(kind):
    arrays = fit(sequences_of(np.tile(ordered(), (10, 1))), kind, None, Effort(10_000))
    assert predictions(arrays, ordered()) == ordered()[:, 2].tolist()


def test_a_sampled_softmax_learns_it_too_and_a_warm_start_keeps_it(monkeypatch):
    monkeypatch.setattr(sequence.batches, "FULL_SOFTMAX_ITEMS", 8)
    monkeypatch.setattr(sequence.batches, "_NEGATIVES", 4)
    first = fit(sequences_of(np.tile(ordered(), (10, 1))), "transformer", None, Effort(10_000))
    grown = sequences_of(np.tile(ordered(6)[::-1], (10, 1)))
    warm, cold = (fit(grown, "transformer", previous, Effort(1)) for previous in (first, None))
    assert predictions(warm, ordered()) == ordered()[:, 2].tolist() != predictions(cold, ordered())
    assert fit(grown, "gru", first, Effort(1))["kind"].tobytes() == b"gru"


@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.sampled_from([5, 2048]))
def test_a_target_is_known_and_of_the_next_moment_and_only_seen_items_are_shut_out(seed, one_place, repeats, full):
    rng = np.random.default_rng(seed)
    users = [rng.integers(1, 200, length) for length in [3 * STEPS, *rng.integers(1, 70, 4)]]
    moments = np.concatenate([np.sort(rng.integers(0, 40, len(own))) for own in users])
    sequences = sequences_of(users, moments, moments < 30, repeats)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sequence.batches, "FULL_SOFTMAX_ITEMS", full)
        batches = list(training_batches(sequences, sequences.keys, np.ones(1, np.bool_), 300, one_place, rng))
    for _, batch in batches:
        assert batch["items"].shape[1] <= STEPS
        assert batch["weights"].sum() == pytest.approx(1)
        owners, columns = np.divmod(batch["targets"], len(batch["classes"]))
        steps = np.rint(batch["inputs"].ravel() * len(moments)).astype(int)
        assert sequences.known[steps].all()
        for n, step in enumerate(steps[batch["places"]]):
            own = sequences.owners == sequences.owners[step]
            seen = set() if repeats else set(sequences.keys[own & (moments <= moments[step])])
            assert moments[step] < moments[step + 1] < 30
            following = set(sequences.keys[own & (moments == moments[step + 1])])
            assert set(batch["classes"][columns[owners == n]]) == following - seen
            assert set(batch["classes"][batch["offsets"][n] < -1000]) == seen & set(batch["classes"])


@pytest.mark.parametrize("kind", ENCODERS)
def test_a_step_reads_no_value_back_from_the_device(kind):
    """Tensors on the meta device have no values, so any read fails."""
    sequences, device = sequences_of(ordered()), torch.device("meta")
    _, batch = next(
        training_batches(sequences, sequences.keys, np.ones(1, np.bool_), 9, False, np.random.default_rng(0))
    )
    network = Network(kind, 400, 1).to(device)
    tensors = {name: torch.from_numpy(array).to(device) for name, array in batch.items()}
    assert loop.step(network, torch.optim.SGD(network.parameters()), tensors, device).is_meta


def test_training_stops_when_its_time_is_up_and_leaves_torchs_generator_alone():
    state = torch.get_rng_state()
    assert fit(sequences_of(np.tile(ordered(), (2, 1))), "transformer", None, Effort(10**12, seconds=0.2))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(("users", "message"), [([[1, 2]], "chosen twice"), ([[1], [1]], "two different times")])
def test_too_little_data_is_named(users, message):
    with pytest.raises(TrainingError, match=message):
        fit(sequences_of(users), "transformer", None, Effort(100))


@pytest.mark.parametrize("seed", range(3))
def test_the_transformers_kernel_gives_what_torch_does(seed):
    rng, network = np.random.default_rng(seed), Network("transformer", 30, 9).eval()
    arrays = {name: rng.normal(0, 0.3, own.shape).astype(np.float32) for name, own in loop.weights_of(network).items()}
    loop.set_weights(network, arrays)
    starts = np.cumsum([0, 1, 50, *rng.integers(1, 50, 40)])
    steps = rng.integers(0, 31, starts[-1]), rng.normal(0, 1, (starts[-1], 9)).astype(np.float32), starts
    found = attention.last_states(attention.weights_of(arrays), *steps)
    np.testing.assert_allclose(found, network.last_states(*steps), atol=1e-4)
