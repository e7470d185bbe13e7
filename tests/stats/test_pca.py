"""Principal components, against NumPy's singular value decomposition."""

import numpy as np
import pytest

from foldstat.stats.learning.pca import compute_principal_components


@pytest.mark.parametrize(("component_count", "expected_count"), [(None, 4), (2, 2)])
def test_components_match_svd_of_centred_data(
    component_count: int | None, expected_count: int
) -> None:
    generator = np.random.default_rng(0)
    values = generator.normal(size=(200, 4)) @ generator.normal(size=(4, 4))
    _, singular_values, singular_vectors = np.linalg.svd(values - values.mean(axis=0))
    expected_loadings = [
        vector if vector.max() > -vector.min() else -vector
        for vector in singular_vectors[:expected_count]
    ]

    variances, loadings = compute_principal_components(np.cov(values.T), component_count)

    np.testing.assert_allclose(variances, singular_values**2 / (len(values) - 1), rtol=1e-9)
    np.testing.assert_allclose(loadings, expected_loadings, atol=1e-9)


@pytest.mark.parametrize("perturbation", [-1e-12, 0.0, 1e-12])
def test_first_of_tied_loadings_is_positive(perturbation: float) -> None:
    _, loadings = compute_principal_components(np.array([[1, -0.5], [-0.5, 1 + perturbation]]))
    np.testing.assert_allclose(loadings, np.array([[1, -1], [1, 1]]) / np.sqrt(2))


def test_negative_eigenvalue_is_clipped_to_zero() -> None:
    variances, _ = compute_principal_components(np.diag([-1e-16, 2.0]))
    assert variances.tolist() == [2.0, 0.0]
