"""No kernel indexes an array out of bounds, or with a negative computed index.

Numba checks element access. It does not check vector loads and stores, or stack arrays.
"""

import fresh_process

WORKLOAD = """
    import cases, nearkin, numpy as np, scipy.sparse
    from nearkin.kernels import pairwise

    for table in "normal", "outliers", "duplicates", "corners":
        for shape in (1, 1), (33, 2), (1500, 3), (2500, 18), (600, 150):
            for metric in cases.METRICS[:6]:
                for k in 1, 40:
                    cases.assert_exact(*cases.make_table(table, *shape), min(k, shape[0]), *metric)
    low_rank = cases.make_table("low rank", 6100, 130)
    cases.assert_exact(*low_rank, 7, select_plan=cases.select_projection)
    nearkin.Index(cases.make_table("normal", 6000, 100)[0]).query(None, 1)
    cases.assert_exact(*cases.make_table("heavy tails", 300, 1100), 70)
    points = cases.make_table("normal", 1500, 3)[0]
    nearkin.KDTree(points).query_radius(points[:20], 2, return_distance=True)
    cases.assert_exact(*cases.make_table("normal", 1500, 3), 300)

    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(700, 5)).astype(float), rng.integers(3, size=700)
    for metric in "euclidean", "canberra", "jaccard":
        nearkin.KNeighborsClassifier(metric=metric).fit(X, y).predict_proba(X[:50])
    search = nearkin.NearestNeighbors(metric="mahalanobis", metric_params={"VI": np.eye(5)})
    search.fit(X).kneighbors(X[:50])
    for metric in "euclidean", "manhattan", "cosine":
        rows = scipy.sparse.random_array((700, 5003), density=0.003, format="csr", rng=rng)
        nearkin.KNeighborsRegressor(metric=metric).fit(rows, y).predict(rows[:50])
    nearkin.KNeighborsClassifier().fit(X, y).audit()
    nearkin.RadiusNeighborsRegressor().fit(X, y).predict(X[:50])
    nearkin.AutoKNNRegressor(pca=2).fit(X, y)
    nearkin.AutoKNNRegressor(random_state=0).fit(X, X[:, 0] + y).predict(X[:50])
    X = rng.normal(size=(30_000, 3))
    index = nearkin.Index(X)
    index.remove(np.arange(0, 700, 3))
    index.query(X[:10_000], 3)
    X[rng.random(X.shape) < 0.1] = np.nan
    for row_count in 70, 30_000:
        nearkin.KNNImputer().fit_transform(X[:row_count])
    nearkin.KNNImputer(metric=lambda a, b, **_: np.nansum(abs(a - b))).fit_transform(X[:40])
    pairwise.compute_paired(pairwise.CANBERRA, np.ones((3, 5)), np.ones((3, 5)), np.empty(3))

    import sys, numba, pytest
    with pytest.raises(IndexError):  # The checks are on, also for a kernel that is cached without.
        pairwise.compute_paired(pairwise.CANBERRA, np.ones((3, 5)), np.ones((2, 5)), np.empty(3))
    modules = [module for name, module in sys.modules.items() if name.startswith("nearkin.kernels")]
    members = [member for module in modules for member in vars(module).values()]
    kernels = [member for member in members if numba.extending.is_jitted(member)]
    print([kernel.__name__ for kernel in kernels if not kernel.signatures])
"""


def test_every_kernel_runs_with_bounds_checking():
    unused_kernels = fresh_process.wait_for_output(
        fresh_process.start_process(WORKLOAD, NUMBA_BOUNDSCHECK=1)
    )
    assert unused_kernels == "[]"
