import collections

import pytest

from nuvec import nn
from nuvec.utils import tree_flatten, tree_map, tree_unflatten

TREE = {"a": [1, {"b": 2}], "c": 3}


def test_flatten_and_unflatten_are_inverses():
    assert tree_flatten(TREE) == [("a.0", 1), ("a.1.b", 2), ("c", 3)]
    assert tree_unflatten(tree_flatten(TREE)) == TREE


def test_map_keeps_the_containers():
    Point = collections.namedtuple("Point", "x y")
    assert tree_map(lambda a, b: a + b, [Point(1, (2,))], [Point(10, (20,))]) == [Point(11, (22,))]
    assert tree_map(len, TREE["a"][1:], is_leaf=lambda value: isinstance(value, dict)) == [1]


def test_a_tree_that_holds_itself_raises():
    loop = []
    loop.append(loop)
    layer = nn.Module()
    layer.loop = loop
    for walk in (lambda: tree_map(id, loop), layer.parameters):
        with pytest.raises(RecursionError):
            walk()
