"""Three clusterers and their vote. Once fitted they are frozen as arrays, and place new rows without scikit-learn."""

import warnings

import numpy as np

from eddyrec.models.fitted.trained import Arrays


def fit_clusterers(points: np.ndarray, clusters: int, seed: int) -> Arrays:
    """K-means, a diagonal Gaussian mixture and Ward, with the last two relabelled to match the first.

    All three come down to (clusterers, clusters) centres, spreads and offsets; the lowest cost wins.
    """
    from sklearn.cluster import AgglomerativeClustering, KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    clusters, points = min(clusters, len(points)), points.astype(np.float64)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # on rows that are all alike
        means = KMeans(clusters, n_init=4, random_state=seed).fit(points)
        mixture = GaussianMixture(clusters, covariance_type="diag", reg_covar=1e-4, random_state=seed).fit(points)
    ward = AgglomerativeClustering(clusters).fit_predict(points)
    ward_centres = np.stack([points[ward == label].mean(axis=0) for label in range(clusters)])
    centres, spreads = (
        np.stack([means.cluster_centers_, mixture.means_, ward_centres]),
        np.ones((3, *ward_centres.shape)),
    )
    spreads[1], offsets = mixture.covariances_, np.zeros((3, clusters))
    offsets[1] = np.log(mixture.covariances_).sum(axis=1) - 2 * np.log(mixture.weights_)
    for number, labels in ((1, mixture.predict(points)), (2, ward)):
        order = np.argsort(align(labels, means.labels_, clusters))
        for array in (centres, spreads, offsets):
            array[number] = array[number, order]
    return {"centres": centres, "spreads": spreads, "offsets": offsets}


def place(points: np.ndarray, clusterers: Arrays, voting: bool) -> np.ndarray:
    """Each point's cluster: by the vote, or by k-means alone."""
    gaps = points[:, None, None] - clusterers["centres"]
    labels = ((gaps**2 / clusterers["spreads"]).sum(axis=3) + clusterers["offsets"]).argmin(axis=2).T
    return vote(labels) if voting else labels[0]


def align(labels: np.ndarray, reference: np.ndarray, clusters: int) -> np.ndarray:
    """For each label, the label of `reference` that it becomes, so that as many points as possible agree."""
    from scipy.optimize import linear_sum_assignment

    overlaps = np.bincount(labels * clusters + reference, minlength=clusters**2).reshape(clusters, clusters)
    return np.asarray(linear_sum_assignment(overlaps, maximize=True)[1])


def vote(labels: np.ndarray) -> np.ndarray:
    """The majority of three aligned partitions. The first decides a three-way tie."""
    return np.where(labels[1] == labels[2], labels[1], labels[0])
