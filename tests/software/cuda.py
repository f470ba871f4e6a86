"""The real CUDA driver over a stand-in for NVIDIA's libraries, which runs the kernels as C++."""

import functools
import re

from nuvec.gpu.cuda.driver import CudaDriver, open_api
from nuvec.gpu.shader import read
from tests.software import toolchain


class Compiler:
    """Takes NVRTC's place. Its machine code is the path of a shared object."""

    version = f"software {toolchain.fingerprint()} {toolchain.CACHE}"

    def compile(self, text, architecture):
        conversions = (
            read("prelude_cpp.h")
            .partition("// The conversions have no branches")[2]
            .partition("\n")[2]
        )
        text = text.replace(read("ptx.h"), "namespace nuvec {\n" + conversions)
        text = re.sub(
            r"__shared__ (.+) scratch\[(.+)\];",
            r"auto* scratch = static_cast<\1*>(runner::threadgroup_memory(sizeof(\1) * (\2)));",
            text,
        )
        for name in re.findall(r"__launch_bounds__\(\d+\)\n(\w+)", text):
            text += f'extern "C" void {name}_unpacked(void** p) {{ unpack(nuvec::{name}, p); }}\n'
        return bytes(toolchain.kernels(text, "-std=c++17", "-include", "cuda_builtins.h")) + b"\0"


class SoftwareCuda(CudaDriver):
    _blas = _fft = None


@functools.cache
def library():
    source = toolchain.HERE / "libcuda.cpp"
    return toolchain.shared_object(
        [toolchain.COMPILER, "-std=c++17", "-O2", source, toolchain.runner(), "-ldl"]
    )


def driver():
    return SoftwareCuda(0, open_api(str(library())), Compiler())
