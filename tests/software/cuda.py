"""The real CUDA driver over a stand-in for NVIDIA's libraries, which runs the kernels as C++."""

import functools
import re

from nuvec.backends.cuda.backend import backend as backend
from nuvec.backends.cuda.cusolver import Solver
from nuvec.backends.cuda.driver import CudaDriver, open_api
from tests.software import cusolver, toolchain
from tests.software.toolchain import BUILTINS


class Compiler:
    """Takes NVRTC's place. Its machine code is the path of a shared object."""

    version = f"software {toolchain.fingerprint()} {toolchain.CACHE}"
    architectures = (80, 90)

    def compile(self, text, architecture):
        text = re.sub(
            r"extern __shared__ (\w+) dynamic\[/\* (\d+) \*/\]",
            r"\1* dynamic = (\1*)runner::threadgroup_memory(\2 * sizeof(\1), runner::kDynamic)",
            text,
        )
        # A copy for each thread would not fit on its stack.
        text = text.replace("__grid_constant__ Tasks tasks", "Tasks& tasks")
        text = toolchain.with_shared_memory(toolchain.without_ptx(text), "__shared__")
        scope = (
            "metal"
            if "\nnamespace metal {\n#line" in text
            else "nuvec" * ("__launch_bounds__" in text)
        )
        for name in re.findall(r"__global__ void (?:__launch_bounds__\([\d, ]+\)\n)?(\w+)", text):
            text += f'extern "C" void {name}_unpacked(void** p) {{ unpack({scope}::{name}, p); }}\n'
            text += f'extern "C" int {name}_sizes(int* p) {{ return sizes({scope}::{name}, p); }}\n'
        return bytes(toolchain.kernels(BUILTINS + text, "-std=c++17")) + b"\0"


class SoftwareCuda(CudaDriver):
    blas = dnn = fft = None

    @functools.cached_property
    def solver(self):
        library, kernel = cusolver.Library(), functools.partial(self._kernel, "routine")
        return Solver(library, library, 0, self._current, kernel)


@functools.cache
def library():
    source = toolchain.HERE / "libcuda.cpp"
    return toolchain.shared_object(
        [toolchain.COMPILER, "-std=c++17", "-O2", source, toolchain.runner(), "-ldl"]
    )


def driver():
    return SoftwareCuda(0, open_api(str(library())), Compiler())
