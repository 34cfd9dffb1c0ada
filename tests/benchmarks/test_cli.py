import os
import sys

import numpy as np
import pandas as pd
import pytest

from benchmarks.cli import peer
from benchmarks.cli.loans import TARGET, make_loans
from benchmarks.cli.process import measure_process

pytestmark = pytest.mark.skipif(os.name != "posix", reason="measures with wait4")


def test_measure_process_excludes_parent_memory():
    parent_allocation = np.ones(20_000_000)
    idle, busy = (measure_process(sys.executable, "-c", f"b'x' * {size}") for size in (1, 10**8))
    assert idle.peak_bytes < 10**8 < busy.peak_bytes < parent_allocation.nbytes


def test_measure_process_raises_on_failure():
    with pytest.raises(RuntimeError, match="no luck"):
        measure_process(sys.executable, "-c", "raise SystemExit('no luck')")


def test_peer_script_writes_accurate_predictions(tmp_path):
    training, queries, model, output = (tmp_path / name for name in "abcd")
    make_loans(1500, seed=0).to_csv(training, index=False)
    new = make_loans(600, seed=1)
    new.drop(columns=TARGET).to_csv(queries, index=False)
    peer.fit_fastest(training, pd.read_csv(queries), model)
    measure_process(sys.executable, "-P", peer.SCRIPT, model, queries, output)
    written = pd.read_csv(output)
    assert list(written)[-3:] == ["prediction", "probability_default", "probability_repaid"]
    assert (written["prediction"] == new[TARGET]).mean() > 0.66
