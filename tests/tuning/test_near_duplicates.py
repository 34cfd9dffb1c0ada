import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score

from nearkin import AutoKNNClassifier
from nearkin.auto.fit_inputs import read_training_data
from nearkin.preprocessing.feature_table import Targets
from nearkin.tuning.near_duplicates import group_near_duplicates
from nearkin.tuning.settings import Settings
from nearkin.tuning.tuning_targets import derive_tuning_targets

RNG = np.random.default_rng(0)
CENTERS = RNG.normal(size=(600, 6))
AMOUNTS = CENTERS[:, 0] + RNG.normal(size=600)
ENTITIES = np.arange(120).repeat(5)


def measure_entities(entities, seed=0):
    return CENTERS[entities] + np.random.default_rng(seed).normal(0, 0.06, (len(entities), 6))


def find_groups(X, y):
    class_count = 0 if y.dtype.kind == "f" else int(y.max()) + 1
    return group_near_duplicates(X, Targets(y, class_count, np.ones(len(y)), None), 1)


@pytest.mark.parametrize("targets", [AMOUNTS, (AMOUNTS > 0) * 1], ids=["numbers", "classes"])
@pytest.mark.parametrize("scale", [1, 1e300, 1e-300])
def test_group_near_duplicates_recovers_entities(targets, scale):
    groups = find_groups(scale * measure_entities(ENTITIES), targets[ENTITIES])
    assert adjusted_rand_score(ENTITIES, groups) > 0.9


def test_group_near_duplicates_projects_wide_rows():
    X = measure_entities(ENTITIES) @ np.random.default_rng(0).normal(size=(6, 200))
    assert adjusted_rand_score(ENTITIES, find_groups(X, AMOUNTS[ENTITIES])) > 0.9


@pytest.mark.parametrize("load", [load_iris, load_breast_cancer, load_digits])
def test_ordinary_table_has_no_groups(load):
    assert find_groups(*load(return_X_y=True)) is None


def test_smooth_target_without_noise_has_no_groups():
    X = np.random.default_rng(0).random((2000, 3))
    assert find_groups(X, np.sin(9 * X).prod(axis=1)) is None


def test_clusters_that_are_classes_are_no_groups():
    assert find_groups(measure_entities(ENTITIES), ENTITIES) is None
    X, y = make_blobs(600, 6, centers=12, random_state=0)
    assert find_groups(X, y % 2) is None


def test_near_duplicates_with_independent_targets_are_no_groups():
    assert find_groups(measure_entities(ENTITIES), AMOUNTS) is None


def test_score_describes_new_entities_and_known_ones_are_still_predicted():
    labels, new_entities = AMOUNTS > 0, np.arange(120, 600)
    model = AutoKNNClassifier().fit(measure_entities(ENTITIES), labels[ENTITIES])
    assert 100 < model.near_duplicate_groups_ < 150
    score = model.score(measure_entities(new_entities), labels[new_entities])
    assert model.validation_score_ == pytest.approx(score, abs=0.1)
    assert model.score(measure_entities(ENTITIES, seed=1), labels[ENTITIES]) > 0.95


def test_detected_groups_split_folds_but_do_not_mask_metric_learning():
    X, targets = measure_entities(ENTITIES), Targets(AMOUNTS[ENTITIES], 0, np.ones(600), None)
    features = read_training_data(X, targets.values, None, None, Settings("regression")).features
    derived = derive_tuning_targets(features, targets, None, 1)
    assert adjusted_rand_score(ENTITIES, derived.validation.groups) > 0.9
    assert derived.training.groups is None


def test_audit_finds_wrong_row_and_wrong_entity():
    rng, entities = np.random.default_rng(1), np.arange(80).repeat(12)
    # Only the first column separates the classes. Near the boundary, labels are random per entity.
    labels = (CENTERS[:, 0] + rng.normal(0, 0.9, 600) > 0)[entities]
    wrong_entity, other_entity = CENTERS[:80, 0].argmax(), CENTERS[:80, 0].argmin()
    is_wrong_entity, wrong_row = entities == wrong_entity, 12 * other_entity
    labels[is_wrong_entity], labels[entities == other_entity] = False, False
    labels[wrong_row] = True
    X = measure_entities(entities)
    model = AutoKNNClassifier().fit(X, labels)
    assert model.near_duplicate_groups_
    findings = model.audit()
    ungrouped = AutoKNNClassifier(effort="fast").fit(X, labels, groups=range(len(X))).audit()
    assert findings["label_doubt"].argmax() == wrong_row
    assert findings["doubtful"][wrong_row]
    assert findings["suggested"][is_wrong_entity].all()
    doubt, ungrouped_doubt = (f["label_doubt"][is_wrong_entity] for f in (findings, ungrouped))
    assert doubt.min() > ungrouped_doubt.max() + 0.2


def test_audit_does_not_flag_correct_entities_near_class_boundary():
    entities = np.arange(150).repeat(12)
    labels = (2 * (CENTERS[:, 0] > 0) + (CENTERS[:, 1] * CENTERS[:, 2] > 0))[entities]
    model = AutoKNNClassifier().fit(measure_entities(entities), labels)
    assert model.near_duplicate_groups_
    assert not model.audit()["doubtful"].any()
