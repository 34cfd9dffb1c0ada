"""k-NN step by step: split, scale, plot the error against k, pick k, and confirm the pick.

The data is generated.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import make_classification, make_regression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin import KNeighborsClassifier, KNeighborsRegressor

K_VALUES = range(1, 40, 2)


def select_k(title, estimator, X, y, ax):
    # 1. Split. The test rows play no part until k is picked.
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

    # 2. Scale by the training rows, or the column with the largest unit decides every distance.
    scaler = StandardScaler().fit(X_train)
    scaled = scaler.transform(X_train)

    # 3. Plot the error against k. A training row is its own nearest neighbour, which biases the
    # error of a small k downward. X=None gives leave-one-out predictions instead.
    models = [estimator(k).fit(scaled, y_train) for k in K_VALUES]
    errors = [1 - model.score(None, y_train) for model in models]
    ax.plot(
        K_VALUES, [1 - model.score(scaled, y_train) for model in models], "--", label="training"
    )
    ax.plot(K_VALUES, errors, label="leave-one-out")
    ax.set(title=title, xlabel="k")
    ax.legend()

    # 4. Pick the k with the least error, and only now look at the test rows.
    best = models[errors.index(min(errors))]
    score = best.score(scaler.transform(X_test), y_test)
    ax.axvline(best.n_neighbors, color="grey")
    print(f"{title}\n  The curve picks k = {best.n_neighbors}, with a test score of {score:.3f}.")

    # 5. Confirm it by cross-validation. Where the curve is flat, another k may do as well.
    name = f"{estimator.__name__.lower()}__n_neighbors"
    search = GridSearchCV(make_pipeline(StandardScaler(), estimator()), {name: K_VALUES})
    score = search.fit(X_train, y_train).score(X_test, y_test)
    print(f"  GridSearchCV picks k = {search.best_params_[name]}, with {score:.3f}.")


figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
X, y = make_classification(1000, 6, n_informative=4, flip_y=0.1, scale=None, random_state=0)
select_k("Classification: 1 - accuracy", KNeighborsClassifier, X, y, left)
X, y = make_regression(1000, 4, noise=30, random_state=0)
select_k("Regression: 1 - R²", KNeighborsRegressor, X, y, right)
figure.savefig("error_against_k.png")
print("Wrote error_against_k.png.")
