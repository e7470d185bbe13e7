"""Principal components of a covariance or correlation matrix."""

import numpy as np

from foldstat.reducers.groups import Floats


def compute_principal_components(
    matrix: Floats, component_count: int | None = None
) -> tuple[Floats, Floats]:
    """Return the variances of all components, and the loadings of the first `component_count`.

    The variances are the eigenvalues of the symmetric `matrix` in descending order, clipped at 0.
    Each row of the loadings is a unit eigenvector, signed so that its entry of largest magnitude
    is positive. If `component_count` is None, there is a row for every component.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    variances = eigenvalues[::-1].clip(0)
    loadings = eigenvectors.T[::-1][:component_count]
    # Rounded, so that the first of two loadings of equal magnitude is always the positive one.
    largest_indices = np.abs(loadings).round(9).argmax(axis=1)
    signs = np.sign(loadings[np.arange(len(loadings)), largest_indices])
    return variances, loadings * signs[:, None]
