import json
import re

import pandas as pd


def test_audit_row_number_is_accepted_by_update_forget(run_cli, write_csv, generate_loans):
    rows = generate_loans(150, 0)
    rows[0]["status"] = ""
    rows[16] |= {"income": 99, "debt": 0.01, "home": "own", "status": "default"}
    rows[49] = rows[8] | {"loan_id": "again"}
    run_cli("fit", write_csv("t.csv", rows), "-t", "status", "--ignore", "agent,price")
    summary = json.loads(run_cli("audit", "t.knn", "--json", "-o", "all.csv").stdout)
    top_suspect = summary["doubtful"][0]
    assert (top_suspect["row"], top_suspect["id"], top_suspect["suggested"]) == (
        17,
        "L0-17",
        "repaid",
    )
    assert (50, 9) in [(entry["row"], entry["duplicate_of"]) for entry in summary["duplicates"]]
    assert pd.read_csv("all.csv")["row"].tolist() == list(range(2, 151))
    assert re.search(r"17 +L0-17 +default +repaid", run_cli("audit", "t.knn").stdout)
    assert "L0-17" in run_cli("update", "t.knn", "--forget", "17").stdout
    assert not re.search(r"L0-17\b", run_cli("audit", "t.knn", "-o", "-").stdout)
