"""What `evaluate` and `update` say about a suspicious or invalid target."""

import pytest

COMMANDS = [("evaluate", "price.knn", "new.csv"), ("update", "price.knn", "--add", "new.csv")]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", ["price", "income"])
def test_command_names_sentinel(run_cli, write_csv, generate_loans, command, name):
    rows = generate_loans(100, seed=5)
    for row in rows[:60]:
        row[name] = -999
    write_csv("new.csv", rows)
    notes = run_cli(*command).stderr
    assert f'-999 is repeated far from the other values of "{name}" (60 rows)' in notes
    assert "--missing-value -999" in notes


@pytest.mark.parametrize("command", COMMANDS)
def test_invalid_target_does_not_advise_task_option(run_cli, write_csv, generate_loans, command):
    rows = generate_loans(40, seed=5)
    rows[3]["price"] = "oops"
    write_csv("new.csv", rows)
    error = run_cli(*command, status=1).stderr
    assert '"oops" is not a number' in error
    assert "--task" not in error
