"""Checks docs/api.md against the code: no name, signature or attribute may be missing or stale."""

import inspect
import re
from operator import attrgetter
from types import FunctionType, MethodType

import pandas as pd
import pytest
from dask.distributed import Client
from docs.pages import read_page

import nearkin
from nearkin.inspection import adjustments, column_comparison, explanation

# Other layers of the package use these. They are no parameter of the interface.
INTERNAL = {"engine", "from_state", "get_state"}
# The page says once that every estimator has these.
INHERITED = re.compile(r"[gs]et_params|set_output|get_metadata_routing|set_\w+_request")
RESULTS = {"Explanation": explanation, "Adjustment": adjustments, "Comparison": column_comparison}

# The text under each heading, by the names in that heading.
SECTIONS = {
    tuple(re.findall(r"`(.+?)`", heading)): body
    for heading, body in re.findall(
        r"^##+ (`.*)\n((?:(?!##).*\n)*)", read_page("docs/api.md"), re.M
    )
}


def resolve_name(name):
    return getattr(RESULTS[name], name) if name in RESULTS else attrgetter(name)(nearkin)


def format_signature(name, function):
    """Format a signature as the page does: no annotations, and double quotes."""
    if inspect.ismethod(function) and hasattr(function, "__signature__"):
        # The page lists `sample_weight`, which `fit` accepts but hides from meta-estimators.
        unhidden = FunctionType(function.__code__, {}, argdefs=function.__defaults__)
        function = MethodType(unhidden, function.__self__)
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()
    ]
    return name + str(inspect.Signature(parameters)).replace("'", '"')


def create_instance(cls):
    """Return a fitted object, since some attributes exist only after fit."""
    X, y = pd.DataFrame({"a": range(30), "b": [0.5, 1, 4] * 10}), [0] * 15 + [1] * 15
    if cls.__name__ in RESULTS:
        result = nearkin.AutoKNNClassifier(3, learn_distance=False).fit(X, y).explain(X[:1])[0]
        results = result, result.adjustments[0], (result.agree + result.differ)[0]
        return results[list(RESULTS).index(cls.__name__)]
    return cls().fit(X, y) if hasattr(cls, "fit") else cls(X)


def list_members(value):
    if inspect.ismodule(value):
        return {format_signature(name, getattr(value, name)) for name in value.__all__}
    if not inspect.isclass(value) or issubclass(value, Exception):
        return set()
    instance = create_instance(value)
    if hasattr(instance, "novelty"):  # Its value decides which methods exist.
        return list_instance_members(instance) | list_instance_members(
            instance.set_params(novelty=True)
        )
    return list_instance_members(instance)


def list_instance_members(instance):
    names = {name for name in dir(instance) if name[0] != "_" and not INHERITED.fullmatch(name)}
    names -= INTERNAL | set(instance.get_params() if hasattr(instance, "get_params") else ())
    names -= set(dir(tuple))
    values = {name: getattr(instance, name) for name in names}
    return {
        format_signature(name, value) if inspect.ismethod(value) else name
        for name, value in values.items()
    }


def list_documented_members(body):
    """Collect the first column of a table. "As in" refers to another class's signatures."""
    documented = set()
    for first_cell, description in re.findall(r"^\| (`.*?) \| (.*) \|$", body, re.M):
        names = set(re.findall(r"`(.+?)`", first_cell))
        if other := re.fullmatch(r"As in `(\w+)`\.", description):
            referenced = next(
                list_documented_members(body)
                for heading_names, body in SECTIONS.items()
                if other[1] in heading_names
            )
            assert names <= {entry.split("(")[0] for entry in referenced}
            names = {entry for entry in referenced if entry.split("(")[0] in names}
        documented |= names
    return documented


@pytest.fixture(scope="module")
def _cluster():
    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with Client(n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", **options):
        yield


def test_every_public_name_has_a_section():
    distributed = [f"distributed.{name}" for name in nearkin.distributed.__all__]
    public = {*nearkin.__all__, *RESULTS, "plot", *distributed} - set(nearkin._REEXPORTED_NAMES)
    assert sorted(name for names in SECTIONS for name in names) == sorted(public)


@pytest.mark.parametrize("name", nearkin._REEXPORTED_NAMES)
def test_reexported_name_is_listed(name):
    assert f"`{name}`" in read_page("docs/api.md")


@pytest.mark.parametrize("names", SECTIONS, ids="+".join)
def test_section_signatures_match_code(names):
    block = re.search(r"```text\n(.*?)\n```", SECTIONS[names], re.S)
    documented = re.sub(r"\n +", " ", block[1]).splitlines() if block else []
    callables = [resolve_name(name) for name in names if name not in (*RESULTS, "plot")]
    callables = [
        value
        for value in callables
        if not (inspect.isclass(value) and issubclass(value, Exception))
    ]
    assert documented == [format_signature(value.__name__, value) for value in callables]


@pytest.mark.usefixtures("_cluster")
@pytest.mark.filterwarnings("ignore::nearkin.LeakWarning")
@pytest.mark.parametrize("names", SECTIONS, ids="+".join)
def test_section_members_match_code(names):
    assert list_documented_members(SECTIONS[names]) == set().union(
        *(list_members(resolve_name(name)) for name in names)
    )
