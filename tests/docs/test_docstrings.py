"""Runs the examples of the names whose `__module__` is "nearkin". pytest does not collect them."""

import doctest

import pytest

import nearkin

PUBLIC_OBJECTS = {
    name: getattr(nearkin, name)
    for name in nearkin.__all__
    if name not in nearkin._REEXPORTED_NAMES
}


@pytest.mark.parametrize(
    "name", [name for name, value in PUBLIC_OBJECTS.items() if ">>>" in value.__doc__]
)
def test_docstring_example_gives_documented_output(name):
    docstring = PUBLIC_OBJECTS[name].__doc__
    example = doctest.DocTestParser().get_doctest(docstring, dict(PUBLIC_OBJECTS), name, None, None)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted > 0
    assert result.failed == 0
