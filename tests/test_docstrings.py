"""The docstrings of the public names, and the examples in them."""

import doctest
import inspect

import numpy as np
import pytest

import nuvec as mx
from docs.site import public
from nuvec import nn, optimizers, utils


def docstrings(owner, name):
    """The docstring of a module or a class, and those of all that is public in it."""
    if not inspect.isgetsetdescriptor(owner) or owner.__doc__:  # Cython's fields can have none
        yield name, inspect.getdoc(owner)
    if inspect.ismodule(owner) or inspect.isclass(owner):
        for key, member in public.members(owner).items():
            if not public.is_value(member):
                yield from docstrings(member, f"{name}.{key}")


DOCSTRINGS = dict(pair for m in public.modules() for pair in docstrings(m, m.__name__))
EXAMPLES = {text: name for name, text in DOCSTRINGS.items() if text and ">>>" in text}


def run(text):
    mx.random.seed(0)
    imports = {"np": np, "mx": mx, "nn": nn, "optimizers": optimizers, "utils": utils}
    example = doctest.DocTestParser().get_doctest(text, imports, EXAMPLES[text], None, 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.DocTestRunner(verbose=False, optionflags=flags).run(example).failed == 0


def test_every_public_name_has_one():
    assert [name for name, text in DOCSTRINGS.items() if not text] == []


@pytest.mark.parametrize("text", EXAMPLES, ids=EXAMPLES.values())
def test_an_example_gives_what_it_shows(text, on_the_cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(text)


def test_the_examples_of_users_kernels_run_on_a_gpu(gpu):
    run(DOCSTRINGS["nuvec.fast.metal_kernel"])
    run(DOCSTRINGS["nuvec.fast.cuda_kernel"])
