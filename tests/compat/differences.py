"""The scikit-learn tests that do not hold for nearkin. See docs/from-scikit-learn.md."""

_ANY_ALGORITHM = "algorithm is a hint, so no metric, exponent or sparse query is rejected for it"
_NOT_FOR_KD_TREES = "braycurtis|canberra|haversine|mahalanobis|minkowski|seuclidean"

# A pattern for a test's name, with or without its parameters, and why that test must fail.
EXPECTED_FAILURES = {
    r"test_auto_algorithm\[.*-(kd|ball)_tree]": "the private _fit_method is always brute",
    "test_neighbors_minkowski_semimetric_algo_warn": f"{_ANY_ALGORITHM}, nor warned of",
    "test_neighbors_minkowski_semimetric_algo_error": _ANY_ALGORITHM,
    "test_predict_sparse_ball_kd_tree": _ANY_ALGORITHM,
    rf"test_neighbors_metrics\[.*-({_NOT_FOR_KD_TREES})]": _ANY_ALGORITHM,
    "test_neighbors_validate_parameters": (
        "haversine on three columns is rejected by fit, and not only by the first query"
    ),
    "test_precomputed_sparse_invalid": (
        "a row of a graph needs k entries for other rows, but none for the row itself"
    ),
    "test_k_and_radius_neighbors_duplicates": (
        "of several identical rows, kneighbors lists those with the lowest numbers"
    ),
    "test_lof_duplicate_samples": "duplicates do not distort the scores, so there is no warning",
    r"test_(kd|ball)_tree_numerical_consistency\[(?!.*manhattan).*]": (
        "it expects the order in which scikit-learn's tree visits tied or unsorted neighbors"
    ),
    "test_thread_safety": "the deprecated tree statistics do not count query and query_radius",
    r"test_bad_pyfunc_metric\[BallTree]": "a small tree first calls a metric function in a query",
}

# These tests must pass, but nearkin's error messages differ. Each entry maps a substring of the
# test's `match` pattern to the pattern that replaces it.
MATCH_OVERRIDES = {
    "test_nearest_neighbors_validate_params": {"Unsupported mode": "mode must be one of .* 'blah'"},
    "test_KNeighborsClassifier_raise_on_all_zero_weights": {"zero weights": "got zero weights"},
    "test_lof_error_n_neighbors_too_large": {
        "n_neighbors = 1": "n_samples = 1",
        "n_neighbors = 2": "n_neighbors = 2 is too many.* n_samples = 2",
        "n_neighbors = 3": "n_neighbors = 3 is too many.* n_samples = 2",
    },
}

# Tests with these name prefixes use nothing that nearkin replaces.
UNRELATED_PREFIXES = (
    "test_is_sorted_by_data",
    "test_sort_graph_by_row_values",
    "test_valid_metrics_has",
    "test_neighbors_heap",
    "test_node_heap",
    "test_simultaneous_sort",
)
