"""A check on the whole product: it must score what scikit-learn scores on Fashion-MNIST."""

from benchmarks.datasets import Data
from benchmarks.verification import WrongResultError

NAME = "fashion-accuracy"
_SCIKIT_LEARNS_SCORE = 0.8625


def check_score(data: Data) -> str:
    """Return a sentence that gives the score, or raise if it differs from scikit-learn's."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from nearkin import KNeighborsClassifier

    classifier = KNeighborsClassifier(n_neighbors=5, metric="manhattan", weights="distance")
    model = make_pipeline(StandardScaler(), classifier).fit(data.rows.astype(float), data.labels)
    score = round(model.score(data.queries.astype(float), data.query_labels), 4)
    sentence = (
        "With standardised pixels, k=5, Manhattan and distance weights, nearkin scores "
        f"{score:.4f} on Fashion-MNIST. scikit-learn's known score is {_SCIKIT_LEARNS_SCORE}."
    )
    if score != _SCIKIT_LEARNS_SCORE:
        raise WrongResultError(sentence)
    return sentence
