import numpy as np

from benchmarks import audit


def test_corrupt_targets_changes_exactly_returned_rows():
    labels = np.array(list("abc"), object)[np.arange(200) % 3]
    for values, classify in ((labels, True), (np.arange(200.0), False)):
        corrupted, rows = audit.corrupt_targets(values, classify, np.random.default_rng(0))
        assert np.flatnonzero(corrupted != values).tolist() == sorted(rows)
        assert len(rows) == 10


def test_worst_seed_decides_target_status():
    good = dict.fromkeys(["found", "score", "cleaned", "noisy", "noisy, cleaned", "condensed"], 1)
    good["kept"] = 0.2
    assert "missed" not in audit.format_audit_results({"digits": [good, good]})
    assert "missed" in audit.format_audit_results({"digits": [good, {**good, "condensed": 0.98}]})
