"""Bounds what one user can teach the shared models. The user's own state takes every event."""

import numpy as np

from eddyrec.models.jit import kernel, lean_kernel, mix, uniform

FULLY_HEARD = 10_000  # of a user's events. All later ones together add as many again.
SKETCH_CELLS = 16_384
_SKETCH_EVENTS = 2048


@kernel
def heard(user_keys: np.ndarray, events_before: np.ndarray) -> np.ndarray:
    """Which events count."""
    counted = np.ones(len(user_keys), np.bool_)
    for n, before in enumerate(events_before):
        if before > FULLY_HEARD:
            counted[n] = uniform(user_keys[n], before) < (FULLY_HEARD / before) ** 2
    return counted


@lean_kernel
def repeats(sketch: np.ndarray, noted: np.ndarray, user_key: int, item: int) -> int:
    """Note a user's event in a fading count-min sketch, and give how many like it were noted lately."""
    if noted[0] == _SKETCH_EVENTS:
        for cell in range(SKETCH_CELLS):
            sketch[cell] //= 2
        noted[0] = 0
    noted[0] += 1
    bits = mix(user_key, item)
    first, second = bits % SKETCH_CELLS, bits // SKETCH_CELLS % SKETCH_CELLS
    count = min(sketch[first], sketch[second])
    for cell in (first, second):
        sketch[cell] = max(sketch[cell], min(count + 1, 255))
    return int(count)
