import dataclasses
import inspect

import pytest

import nearkin
from nearkin.auto.model_serialization import load_model
from nearkin.cli import main, options, settings_options
from nearkin.io.read_options import FORMATS


def test_fit_has_option_for_every_estimator_parameter():
    parameters = {
        name
        for estimator in (nearkin.AutoKNNClassifier, nearkin.AutoKNNRegressor)
        for method in (estimator.__init__, estimator.fit)
        for name in inspect.signature(method).parameters
    }
    option_names = {
        "n_jobs": "threads",
        "roles": "role",
        "costs": "cost",
        "encoders": "encoder",
        "X": "file",
        "y": "target",
        "self": "file",
    }
    options = {option.name for option in main.commands["fit"].params}
    assert {option_names.get(name, name) for name in parameters} <= options


def test_option_choices_match_library():
    from nearkin.search.metric_registry import INDEX_METRICS
    from nearkin.tuning import losses
    from nearkin.tuning import settings as library

    assert ("auto", *settings_options.SCALES) == library.SCALING_METHODS
    assert ("auto", *settings_options.MISSING_STRATEGIES) == library.IMPUTATION_METHODS
    assert options.TABLE_FORMATS == FORMATS
    assert settings_options.WEIGHTS == library.WEIGHTINGS
    assert {"auto", *settings_options.SCORINGS} == {
        *losses._CLASSIFICATION_LOSSES,
        *losses._REGRESSION_LOSSES,
    }
    assert tuple(INDEX_METRICS) == (*settings_options.METRICS, "inner_product")


def test_fit_passes_options_to_settings(run_cli):
    options = (
        "-k 3,5-7 --p 1,5 --weights distance --scale robust --missing median --select 2 --pca 95% "
        "--clean --no-learn-distance --scoring f1 --class-weight DEFAULT=2.5 --seed 4 "
        "--role home=rent,own --role income=category --sample-weight debt --groups agent"
    )
    assert (
        run_cli("fit", "past.csv", "-t", "status", *options.split()).stdout.count("not selected")
        == 1
    )
    model = load_model("past.knn")
    expected = {
        "k": [3, 5, 6, 7],
        "p": 1.5,
        "weights": "distance",
        "scale": "robust",
        "missing": "median",
        "select": 2,
        "pca": 0.95,
        "learn_distance": False,
        "scoring": "f1",
        "clean": True,
        "class_weight": {"default": 2.5},
        "random_state": 4,
        "roles": {"home": ["rent", "own"], "income": "category"},
    }
    assert dataclasses.asdict(model.settings).items() >= expected.items()
    assert (model.weight_name, model.group_name) == ("debt", "agent")
    assert [c.name for c in model.schema.columns] == ["loan_id", "income", "home", "price"]


@pytest.mark.parametrize(
    ("options", "status", "expected"),
    [
        ("--metric hamming --pca 2", 2, "--metric hamming compares"),
        ("--metric hamming --learn-distance", 2, "with --pca or --learn-distance."),
        ("-k 500", 1, "-k is 500, but there are only 150 training rows. Lower -k."),
        ("--pca 1.5", 2, "--pca must be a number of components"),
        ("--pca 99", 1, "Lower --pca."),
        ("--role home=colour", 1, '--role gives "home" the unknown role'),
        ("--role home=own,own", 1, '--role must list each level of "home"'),
        ("--device gpu", 1, "--device must be"),
    ],
)
def test_invalid_setting_error_names_option(run_cli, options, status, expected):
    result = run_cli("fit", "past.csv", "-t", "status", *options.split(), status=status)
    assert expected in result.stderr
