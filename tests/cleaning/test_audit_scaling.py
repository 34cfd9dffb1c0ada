"""Memory use of `audit` with many classes."""

import tracemalloc

import numpy as np

from nearkin import KNeighborsClassifier
from nearkin.neighbors import voting


def test_audit_does_not_count_votes_in_dense_matrix(monkeypatch):
    generator = np.random.default_rng(0)
    labels = np.arange(6000) % 2000
    model = KNeighborsClassifier().fit(generator.normal(size=(2000, 3))[labels], labels)
    model.audit()  # Loads the kernels, whose memory must not be traced.
    monkeypatch.delattr(voting, "compute_class_votes")
    tracemalloc.start()
    try:
        findings = model.audit()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(findings["row"]) == 6000
    assert peak_bytes < 6000 * 2000 * 8 / 4
