import re
import shlex

import pytest

import nearkin
from nearkin.cli import main


def forbid_imports(*packages):
    return (
        "import atexit, os, sys\n"
        f"atexit.register(lambda: set({packages}) & set(sys.modules) and os._exit(9))"
    )


def test_version_prints_installed_version(run_cli):
    assert run_cli("--version").output == f"nearkin {nearkin.__version__}\n"


def test_help_lists_commands_without_heavy_imports(start_cli):
    process = start_cli("--help", setup=forbid_imports("numpy", "numba", "rich", "pyarrow"))
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert all(f"  {name} " in output for name in main.commands)


@pytest.mark.parametrize("name", main.commands)
def test_help_examples_use_existing_options(run_cli, name):
    examples = re.findall(
        r"^ +nearkin (\w+ ?.*)$", run_cli(name, "--help").stdout.split("Examples:")[1], re.M
    )
    known_flags = {
        flag
        for option in main.commands[name].params
        for flag in option.opts + option.secondary_opts
    }
    assert examples
    for example in examples:
        assert {word for word in shlex.split(example) if re.match(r"--?\w", word)} <= known_flags


def test_commands_import_no_sklearn_or_dataframe_library_for_auto_model(start_cli):
    command_lines = [
        "fit past.csv -t status -o m.knn",
        "predict m.knn new.csv -o out.xlsx --coverage 0.9",
        "evaluate m.knn new.csv",
        "explain m.knn new.csv --row 1",
        "audit m.knn",
        "update m.knn --add new.csv --forget 3",
        "report m.knn",
    ]
    setup = (
        f"{forbid_imports('sklearn', 'pandas', 'polars', 'pyarrow')}\n"
        "from nearkin.cli import main\n"
        f"for line in {command_lines}: main(line.split(), standalone_mode=False)"
    )
    process = start_cli("info", "m.knn", setup=setup)
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
