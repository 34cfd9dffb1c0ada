"""Seeded table generators for the property tests of the self-tuning models.

Each generator takes `(row_count, seed)` and returns `(features, target)`: a data frame and a 1-D
array. Rows are independent draws from a distribution that does not depend on `seed`, so another
seed gives fresh rows of the same problem. The column `noise` is independent of every target.
"""

import numpy as np
import pandas as pd

NOISE_COLUMN = "noise"


def _create_numeric_features(row_count, generator):
    values = generator.normal(size=(row_count, 4))
    return pd.DataFrame(values, columns=["x0", "x1", "x2", NOISE_COLUMN])


def _create_categorical_features(row_count, generator):
    """Return ten columns of six levels, and the level codes."""
    codes = generator.integers(6, size=(row_count, 10))
    names = [f"c{index}" for index in range(9)] + [NOISE_COLUMN]
    return pd.DataFrame(np.array(list("abcdef"))[codes], columns=names), codes


def _sample_binary_labels(logits, generator):
    is_positive = generator.random(len(logits)) < 1 / (1 + np.exp(-logits))
    return np.where(is_positive, "yes", "no")


def generate_separable_classes(row_count, seed):
    """Three clusters, 8 standard deviations apart."""
    generator = np.random.default_rng(seed)
    features = _create_numeric_features(row_count, generator)
    codes = generator.integers(3, size=row_count)
    features["x0"] += 8 * (codes == 1)
    features["x1"] += 8 * (codes == 2)
    return features, np.array(["red", "green", "blue"])[codes]


def generate_noisy_classes(row_count, seed):
    """Three overlapping classes, drawn from a softmax of `x0` and `x1`."""
    generator = np.random.default_rng(seed)
    features = _create_numeric_features(row_count, generator)
    logits = 1.5 * np.column_stack([features["x0"], features["x1"], np.zeros(row_count)])
    codes = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    return features, np.array(["red", "green", "blue"])[codes]


def generate_imbalanced_classes(row_count, seed):
    """Two classes, of which "yes" has about 6% of the rows."""
    generator = np.random.default_rng(seed)
    features = _create_numeric_features(row_count, generator)
    logits = (1.3 * features["x0"] + 0.7 * features["x1"] - 3.6).to_numpy()
    return features, _sample_binary_labels(logits, generator)


def generate_categorical_classes(row_count, seed):
    """Ten categorical columns, and the noiseless target `c0 == c1`."""
    features, codes = _create_categorical_features(row_count, np.random.default_rng(seed))
    return features, np.where(codes[:, 0] == codes[:, 1], "yes", "no")


def generate_heavy_tailed_classes(row_count, seed):
    """Log-normal features, and two classes that depend on their logarithms."""
    generator = np.random.default_rng(seed)
    features = _create_numeric_features(row_count, generator)
    labels = _sample_binary_labels(2 * (features["x0"] - features["x1"]).to_numpy(), generator)
    return np.exp(2 * features), labels


def generate_separable_regression(row_count, seed):
    """A noiseless function of `x0` and `x1`."""
    features = _create_numeric_features(row_count, np.random.default_rng(seed))
    return features, (3 * np.sin(features["x0"]) + 2 * features["x1"]).to_numpy()


def generate_noisy_regression(row_count, seed):
    """A function of `x0` and `x1` with Gaussian noise of about the same variance."""
    generator = np.random.default_rng(seed)
    features = _create_numeric_features(row_count, generator)
    means = (3 * np.sin(features["x0"]) + 2 * features["x1"]).to_numpy()
    return features, means + generator.normal(scale=2.5, size=row_count)


def generate_imbalanced_regression(row_count, seed):
    """Zero-inflated amounts, as insurance claims: about 80% of the targets are 0."""
    generator = np.random.default_rng(seed)
    features = _create_numeric_features(row_count, generator)
    is_claim = _sample_binary_labels(2 * features["x0"].to_numpy() - 2.2, generator) == "yes"
    amounts = generator.gamma(4, 250, size=row_count) * np.exp(0.3 * features["x1"].to_numpy())
    return features, np.where(is_claim, amounts, 0.0)


def generate_categorical_regression(row_count, seed):
    """Ten categorical columns, with additive effects of `c0` and `c1` and Gaussian noise."""
    generator = np.random.default_rng(seed)
    features, codes = _create_categorical_features(row_count, generator)
    effects = np.array([0.0, 3.0, -2.0, 5.0, 1.0, -4.0])
    means = effects[codes[:, 0]] + 0.5 * effects[codes[:, 1]]
    return features, means + generator.normal(size=row_count)


def generate_heavy_tailed_regression(row_count, seed):
    """A log-normal target whose logarithm is linear in `x0` and `x1`."""
    generator = np.random.default_rng(seed)
    features = _create_numeric_features(row_count, generator)
    log_means = (0.8 * features["x0"] + 0.5 * features["x1"]).to_numpy()
    return features, 100 * np.exp(log_means + generator.normal(scale=0.4, size=row_count))


CLASSIFICATION_GENERATORS = {
    "separable": generate_separable_classes,
    "noisy": generate_noisy_classes,
    "imbalanced": generate_imbalanced_classes,
    "categorical": generate_categorical_classes,
    "heavy_tailed": generate_heavy_tailed_classes,
}
REGRESSION_GENERATORS = {
    "separable": generate_separable_regression,
    "noisy": generate_noisy_regression,
    "imbalanced": generate_imbalanced_regression,
    "categorical": generate_categorical_regression,
    "heavy_tailed": generate_heavy_tailed_regression,
}
