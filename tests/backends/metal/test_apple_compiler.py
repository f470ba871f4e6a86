"""On a Mac with Apple's shader compiler, which needs no GPU."""

import sys

import pytest

from nuvec.backends.gpu.shader import by_family
from nuvec.backends.metal import source
from tests import devices
from tests.backends.gpu.generated import generated_shaders


@pytest.mark.skipif(sys.platform != "darwin", reason="Apple's compiler needs macOS.")
def test_it_compiles_every_shader_and_a_sample_of_generated_ones(tmp_path):
    if not source.has_compiler():
        devices.lacking("Run: xcodebuild -downloadComponent MetalToolchain")
    texts = [
        *map(source.family_source, by_family(source.precompiled())),
        *map(source.source, generated_shaders(False, source.precompiled())),
    ]
    for number, text in enumerate(texts):
        source.compile_library(text, tmp_path / f"{number}.metallib")
        assert (tmp_path / f"{number}.metallib").stat().st_size > 0
