"""The ensemble of clusters: neighbours within a cluster, found through an SVD of its imputed ratings, or directly."""

from typing import NamedTuple

import numpy as np

from eddyrec.models.arrays import Ragged
from eddyrec.models.base import Queries
from eddyrec.models.fitted import panel
from eddyrec.models.fitted.offline import FittedRater
from eddyrec.models.fitted.residuals import baselines, fit_biases, residuals
from eddyrec.models.fitted.trained import Arrays, Effort, Histories
from eddyrec.models.items.catalogue import Catalogue
from eddyrec.models.sparse import Sparse, places_in, unit_rows
from eddyrec.models.svd.clustering import fit_clusterers, place
from eddyrec.models.svd.updates import truncated

RANK = 10
NEIGHBOURS = 40
_SHRINKAGE = 25.0  # co-rated items at which a similarity counts half
_DAMPING = 0.1
_CONTEXT_SHARE = 0.2
_CONTEXT_TRAITS = 48  # the commonest: genres and occupations, not names


class Recipe(NamedTuple):
    """Which steps are taken. All but `svd` are switched off only to see what they add."""

    svd: bool = True
    voting: bool = True
    imputing: bool = True
    context: bool = True


class Clusters(FittedRater):
    """Run once on the panel's users and once on its items; the two predictions of the residual are averaged.

    On each side, rows are clustered by a vote, gaps are imputed within each cluster, and each completed cluster gets an
    SVD. Similarity is the cosine there, blended with that of the rows' attributes. A query's user is folded in, placed
    by the frozen clusterers and imputed on the spot, so a new rating counts at once.
    """

    name = "clusters"
    recipe = Recipe()

    def fit(self, histories: Histories, previous: Arrays | None, effort: Effort) -> Arrays:
        stars = self.known(histories, clicks=False)
        arrays, (members, stars) = fit_biases(stars, self.memory.items.size), panel.choose(stars)
        items, traits = stars.commonest(panel.MAX_ITEMS), histories.traits.take(members)
        users, user_traits = residuals(stars, arrays)[0].within(items), _commonest(traits.values)
        item_traits = Catalogue(self.memory).traits_of(items)
        contexts = _context(traits, user_traits), _context(item_traits, _commonest(item_traits.values))
        arrays |= self._fit_side(users, len(items), contexts[0], effort.seed)
        by_item = users.transposed(len(items))
        side = self._fit_side(by_item, users.rows, contexts[1], effort.seed)
        similar = self._similarities(by_item, contexts[1], by_item, side)
        np.fill_diagonal(similar, 0)
        named = {"items": items, "keys": histories.user_keys[members], "traits": user_traits}
        return arrays | named | users.as_arrays("users") | {"similar_items": similar.astype(np.float16)}

    def stars(self, queries: Queries, candidates: Ragged) -> np.ndarray:
        arrays, (own, levels, by_users) = self.fitted, queries.once(self._read)
        places = places_in(arrays["items"], candidates.values)
        rest = panel.at_candidates(by_users, places, candidates.lengths)
        for query in range(len(queries)):
            wanted, rated = slice(*candidates.starts[query : query + 2]), slice(*own.starts[query : query + 2])
            similar = arrays["similar_items"][np.ix_(places[wanted], own.columns[rated])].astype(np.float32).clip(0)
            if similar.shape[1] > NEIGHBOURS:
                np.put_along_axis(similar, np.argpartition(-similar, NEIGHBOURS)[:, NEIGHBOURS:], 0, axis=1)
            rest[wanted] += (places[wanted] >= 0) * (similar @ own.values[rated]) / (similar.sum(axis=1) + _DAMPING)
        return baselines(levels, arrays, candidates) + rest / 2

    def _read(self, queries: Queries) -> tuple[Sparse, np.ndarray, np.ndarray]:
        """The users' residuals and levels, and what their neighbours predict for each of the panel's items."""
        arrays, members = self.fitted, Sparse.stored(self.fitted, "users")
        own, levels = residuals(self.opinions(queries.taste, clicks=False), arrays)
        own = own.within(arrays["items"])
        similar = self._similarities(own, _context(queries.users.traits, arrays["traits"]), members, arrays)
        similar[self.unheard(queries)] = 0
        return own, levels, neighbours_predict(similar, members, len(arrays["items"]))

    def _fit_side(self, rows: Sparse, columns: int, context: np.ndarray, seed: int) -> Arrays:
        basis = truncated(rows.matrix(columns).T, RANK, seed)[0]
        points = unit_rows(rows.matrix(columns) @ basis)
        side = fit_clusterers(points, self.config.clusters, seed) | {"basis": basis, "context": context}
        labels = side["labels"] = place(points, side, self.recipe.voting)
        side["bases"] = np.zeros((side["centres"].shape[1], columns, RANK), np.float32)
        side["coordinates"] = np.zeros((rows.rows, RANK), np.float32)
        for label in np.unique(labels) if self.recipe.svd else ():
            inside = rows.take(np.flatnonzero(labels == label))
            completed = self._complete(inside, co_rated_cosines(inside, inside, columns), inside, columns)
            side["bases"][label] = truncated(completed.T, RANK, seed)[0]
            side["coordinates"][labels == label] = unit_rows(completed @ side["bases"][label])
        return side

    def _similarities(self, rows: Sparse, context: np.ndarray, members: Sparse, side: Arrays) -> np.ndarray:
        """(rows, members); zero between different clusters."""
        columns = len(side["basis"])
        labels = place(unit_rows(rows.dense(columns) @ side["basis"]), side, self.recipe.voting)
        together = labels[:, None] == side["labels"]
        similar = co_rated_cosines(rows, members, columns) * together
        if self.recipe.svd:
            completed = self._complete(rows, similar, members, columns)
            for label in np.unique(labels):
                own = labels == label
                similar[own] = unit_rows(completed[own] @ side["bases"][label]) @ side["coordinates"].T
        if self.recipe.context:
            similar = (1 - _CONTEXT_SHARE) * similar + _CONTEXT_SHARE * context @ side["context"].T
        return similar * together

    def _complete(self, rows: Sparse, similar: np.ndarray, members: Sparse, columns: int) -> np.ndarray:
        completed = neighbours_predict(similar * self.recipe.imputing, members, columns)
        completed[rows.owners, rows.columns] = rows.values
        return completed


class ClustersKnn(Clusters):
    """The same clusters and attributes, with the cosine on co-rated items in place of imputation and the SVD."""

    name = "clusters_knn"
    recipe = Recipe(svd=False)


def co_rated_cosines(rows: Sparse, members: Sparse, columns: int) -> np.ndarray:
    """The cosine over the columns that two rows share, shrunk when those are few."""
    count, _, _, products, own_squares, other_squares = panel.co_rated(rows, members, columns)
    return np.asarray(products / (np.sqrt(own_squares * other_squares) + 1e-9) * count / (count + _SHRINKAGE))


def neighbours_predict(similar: np.ndarray, members: Sparse, columns: int) -> np.ndarray:
    """For every column, the damped mean of its values among the most similar members that have one."""
    sums, weights, _ = panel.neighbour_sums(similar, members, columns, members.rows, NEIGHBOURS)
    return np.asarray(sums / (weights + _DAMPING))


def _commonest(traits: np.ndarray) -> np.ndarray:
    names, counts = np.unique(traits, return_counts=True)
    return names[np.argsort(-counts, kind="stable")[:_CONTEXT_TRAITS]]


def _context(traits: Ragged, known: np.ndarray) -> np.ndarray:
    places = places_in(known, traits.values)
    ones = Sparse(traits.starts, places, np.ones(len(places), np.float32))
    return unit_rows(ones.where(places >= 0).dense(len(known)))
