"""The convolutional denoising autoencoder, for both of its tasks: users' ratings, and items' content."""

from typing import TYPE_CHECKING

import numpy as np

from eddyrec.config import ModelConfig
from eddyrec.errors import TrainingError
from eddyrec.models.arrays import Ragged
from eddyrec.models.base import Offer, Queries
from eddyrec.models.fitted import panel
from eddyrec.models.fitted.offline import Fitted, FittedRater
from eddyrec.models.fitted.residuals import baselines, fit_biases, residuals, rows_of
from eddyrec.models.fitted.trained import Arrays, Effort, Histories
from eddyrec.models.items.catalogue import Catalogue
from eddyrec.models.sparse import Sparse, places_in, unit_rows
from eddyrec.models.tables import Memory
from eddyrec.models.weights import LIKED_STARS

if TYPE_CHECKING:
    from eddyrec.models.neural.denoising import Autoencoder

MAX_COLUMNS = 4096
MAX_TRAITS = 1024
MAX_ROWS = 20_000
_SPARE = 0.1  # of the columns, for those that come before the next training
_LEAST_COVERED = 0.9  # of what a new layout would hold; below that, the network starts again
_LIKED = 32  # a user's latest
_MAX_PASSES = 40
_ENCODED_AT_ONCE = 16
_CACHED_ITEMS = 200_000


class _Encoded(Fitted):
    convolving = augmenting = True

    @staticmethod
    def open(arrays: Arrays) -> "Autoencoder":
        from eddyrec.models.neural.denoising import Autoencoder

        return Autoencoder(arrays)

    def _fit(self, rows: Sparse, most: int, complete: bool, previous: Arrays | None, effort: Effort) -> Arrays:
        """Convolutions need a fixed order. So columns keep their places, and new ones take spare places."""
        from eddyrec.models.neural.denoising import Shape, fit

        columns = rows.commonest(most)
        width = 4 * int(len(columns) * (1 + _SPARE) / 4 + 1)
        if previous:
            kept = np.append(previous["columns"], np.setdiff1d(columns, previous["columns"]))[: previous["shape"][0]]
            if np.isin(rows.columns, kept).sum() >= _LEAST_COVERED * np.isin(rows.columns, columns).sum():
                columns, width = kept, int(previous["shape"][0])
            else:
                previous = None
        shape = Shape(width, complete, self.convolving, self.augmenting)
        return fit(rows.within(columns), shape, previous, effort) | {"columns": columns}


class RatingAutoencoder(_Encoded, FittedRater):
    """Reads a user's residuals and decodes the missing ones. A new rating changes the next pass, with no training."""

    name = "autoencoder"

    def fit(self, histories: Histories, previous: Arrays | None, effort: Effort) -> Arrays:
        stars = self.known(histories, clicks=False)
        biases = fit_biases(stars, self.memory.items.size)
        rows = residuals(panel.choose(stars, MAX_ROWS)[1], biases)[0]
        return self._fit(rows, MAX_COLUMNS, False, previous, effort) | biases

    def stars(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        arrays, (levels, decoded) = self.fitted.arrays, queries.once(self._read)
        rest = panel.at_candidates(decoded, places_in(arrays["columns"], candidates.values), candidates.lengths)
        return baselines(levels, arrays, candidates) + rest

    def _read(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        own, levels = residuals(self.opinions(queries.taste, clicks=False), self.fitted.arrays)
        return levels, self.fitted.decoded(own.within(self.fitted.arrays["columns"]))


class ContentAutoencoder(_Encoded):
    """Encodes an item's traits, weighted by TF-IDF. A user is the mean of the items that they liked.

    An item is encoded when it is first asked about, so one that is newer than the version has neighbours at once.
    """

    name = "content_autoencoder"
    relates = True
    reason = "similar in content to what you liked"

    def __init__(self, memory: Memory, config: ModelConfig) -> None:
        super().__init__(memory, config)
        self.catalogue = Catalogue(memory)
        self._cache: tuple[object, dict[bytes, np.ndarray]] = (None, {})

    def lacks(self, histories: Histories) -> str:
        return "" if self.catalogue.traits.size else "No item has attributes."

    def fit(self, histories: Histories, previous: Arrays | None, effort: Effort) -> Arrays:
        items = np.flatnonzero(self.catalogue.item_traits.values["count"][: self.memory.items.size])
        items = np.random.default_rng(effort.seed).permutation(items)[:MAX_ROWS]
        holders = self.catalogue.holders.values[: self.catalogue.traits.size]
        rarity = {"rarity": (np.log((1 + len(items)) / (1 + holders)).clip(0.1) * (holders > 1)).astype(np.float32)}
        if not len((rows := self.vectors(items, rarity)).values):
            raise TrainingError("No two items share a trait.")
        effort.rows = min(effort.rows, _MAX_PASSES * max(len(rows.values), 2000))
        arrays = self._fit(rows, MAX_TRAITS, True, previous, effort) | rarity
        return arrays | {"centre": self.open(arrays).latent(rows.within(arrays["columns"])).mean(axis=0)}

    def vectors(self, items: np.ndarray, arrays: Arrays) -> Sparse:
        """TF-IDF rows over traits, at a length that keeps their cells near 1."""
        traits = self.catalogue.traits_of(items)
        rows = Sparse(traits.starts, traits.values, rows_of(arrays["rarity"], traits.values))
        rows = rows.where(rows.values > 0)
        return rows.holding(4 * rows.values / np.sqrt(rows.sums(rows.values**2)).repeat(rows.lengths))

    def offer(self, queries: Queries) -> list[Offer]:
        return self._search(queries, self.catalogue.newest(), 5) + super().offer(queries)

    def scores(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        users = queries.once(self._users).repeat(candidates.lengths, axis=0)
        return 2 * (self.latent(candidates.values) * users).sum(axis=1)

    def latent(self, items: np.ndarray) -> np.ndarray:
        """Unit vectors; zero for an item with no trait that the version knows."""
        network, (items, places) = self.fitted, np.unique(items, return_inverse=True)
        if self._cache[0] is not network or len(self._cache[1]) > _CACHED_ITEMS:
            self._cache = (network, {})
        cache, names = self._cache[1], [own.tobytes() for own in self.catalogue.item_traits.values[items]]
        if new := [n for n, name in enumerate(names) if name not in cache]:
            # Whole batches only: rounding must not depend on which items happened to be asked for together.
            padded = np.resize(items[new], -(-len(new) // _ENCODED_AT_ONCE) * _ENCODED_AT_ONCE)
            rows = self.vectors(padded, network.arrays).within(network.arrays["columns"])
            vectors = unit_rows(network.latent(rows) - network.arrays["centre"]) * (rows.lengths > 0)[:, None]
            cache.update(zip((names[n] for n in new), vectors, strict=False))
        return np.array([cache[name] for name in names], np.float32).reshape(-1, len(network.arrays["centre"]))[places]

    def _users(self, queries: Queries) -> np.ndarray:
        liked = self.opinions(queries.taste, clicks=True)
        liked = liked.where(liked.values >= LIKED_STARS).take(np.arange(len(queries)), _LIKED)
        users = np.zeros((len(queries), len(self.fitted.arrays["centre"])), np.float32)
        np.add.at(users, liked.owners, self.latent(liked.columns))
        return unit_rows(users)
