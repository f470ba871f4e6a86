"""Parameter blocks, against the layout that a C++ compiler gives their structs."""

import re
import subprocess

import pytest

from nuvec.lowering import blocks
from tests.software import toolchain

PRELUDE = """
#include <cstddef>
typedef unsigned long ulong;
union Real { float value; long word; };
union AtLaunch { long word; };
"""


def test_each_member_is_packed_where_the_compiler_puts_it():
    declared, text, done = blocks._declarations(), [PRELUDE], set()

    def declare(name):
        if name in declared and name not in done:
            done.add(name)
            body = re.sub(r"<\w+>", "", declared[name])
            for word in body.split():
                declare(word)
            layout = blocks._layout(name)
            text.append(f"struct {name} {{\n{body}}};")
            text.append(f"static_assert(sizeof({name}) == {layout.struct.size});")
            text.extend(
                f"static_assert(offsetof({name}, {member}) == {offset});"
                for member, offset in layout.offsets.items()
            )

    for name in declared:
        declare(name)
    command = [toolchain.COMPILER, "-std=c++17", "-fsyntax-only", "-x", "c++", "-"]
    checked = subprocess.run(command, input="\n".join(text), capture_output=True, text=True)
    assert len(done) > 15 and checked.returncode == 0, checked.stderr


def test_a_member_that_is_left_out_is_named():
    with pytest.raises(TypeError, match="counts_ties"):
        blocks.pack("PoolParams", image=[1])
