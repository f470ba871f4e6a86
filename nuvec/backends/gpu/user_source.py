"""The source around a kernel body that a user wrote, for each language and driver.

A Metal kernel is launched on a line of equal threadgroups, so that both drivers can run it, and its
positions in three dimensions are computed. A grid that does not divide takes a launch per edge.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from nuvec.backends.gpu.shader import read
from nuvec.core.dtype import Dtype
from nuvec.lowering.operands import Operand
from nuvec.lowering.user_kernel import UserCall

_TYPES = {"bool": "bool", "float32": "float", "float64": "double"}
_POSITIONS = {
    "threads_per_threadgroup": "uint3(_p.size[0], _p.size[1], _p.size[2])",
    "dispatch_threads_per_threadgroup": "uint3(_p.full[0], _p.full[1], _p.full[2])",
    "threads_per_grid": "uint3(_p.grid[0], _p.grid[1], _p.grid[2])",
    "grid_size": "threads_per_grid",
    "grid_origin": "uint3(0, 0, 0)",
    "threadgroups_per_grid": "(threads_per_grid + dispatch_threads_per_threadgroup - 1) / "
    "dispatch_threads_per_threadgroup",
    "threadgroup_position_in_grid": "uint3(_p.first[0] + _group % _p.count[0], _p.first[1] + "
    "_group / _p.count[0] % _p.count[1], _p.first[2] + _group / _p.count[0] / _p.count[1])",
    "thread_position_in_threadgroup": "uint3(_member % _p.size[0], _member / _p.size[0] % "
    "_p.size[1], _member / _p.size[0] / _p.size[1])",
    "thread_position_in_grid": "threadgroup_position_in_grid * dispatch_threads_per_threadgroup + "
    "thread_position_in_threadgroup",
}
_NUMBERS = {
    "thread_index_in_threadgroup": "_member",
    "thread_index_in_simdgroup": "_member % 32",
    "simdgroup_index_in_threadgroup": "_member / 32",
    "thread_index_in_quadgroup": "_member % 4",
    "threads_per_simdgroup": "32",
    "thread_execution_width": "32",
    "simdgroups_per_threadgroup": "(_p.size[0] * _p.size[1] * _p.size[2] + 31) / 32",
    "dispatch_simdgroups_per_threadgroup": "(_p.full[0] * _p.full[1] * _p.full[2] + 31) / 32",
    "quadgroup_index_in_threadgroup": "_member / 4",
    "quadgroups_per_threadgroup": "(_p.size[0] * _p.size[1] * _p.size[2] + 3) / 4",
    "dispatch_quadgroups_per_threadgroup": "(_p.full[0] * _p.full[1] * _p.full[2] + 3) / 4",
}
# A variable in threadgroup memory, as opposed to a pointer to it.
_SHARED = re.compile(r"\bthreadgroup(?=\s+[\w:<>, ]+\s+\w+\s*[\[;])")


def _type(dtype: Dtype) -> str:
    return _TYPES.get(dtype.name, f"{dtype.name}_t")


class Source(NamedTuple):
    call: UserCall
    inputs: Sequence[Operand]

    @property
    def name(self) -> str:
        return f"nuvec_custom_{self.call.kernel.name}"

    @property
    def described(self) -> list[tuple[str, Operand]]:
        """The inputs whose layout the body asks for."""
        pairs = zip(self.call.kernel.inputs, self.inputs, strict=True)
        text = str(self.call.kernel.source)
        return [
            (n, x)
            for n, x in pairs
            if x.shape and re.search(rf"\b{n}_(shape|strides|ndim)\b", text)
        ]

    def _params(self) -> str:
        """The layouts follow 16 words: the strides of each, then the shape of each."""
        fields = [f"long {n}_strides[{len(x.shape)}];" for n, x in self.described]
        fields += [f"int {n}_shape[{len(x.shape)}];" for n, x in self.described]
        words = "uint first[3], count[3], size[3], full[3], grid[3], unused;"
        return f"struct _Params {{ {words} {' '.join(fields)} }};\n"

    def _preamble(self) -> str:
        return (
            read("user.metal")
            + (read("user_library.metal") if self.call.kernel.language == "metal" else "")
            + '#line 1 "header"\n'
            + self.call.kernel.header
            + '\n#line 1 "generated"\n'
            + self._params()
        )

    def _body(self, addresses: list[str], metal: bool) -> str:
        """The statements, given an expression for the first byte of each buffer."""
        kernel, space = self.call.kernel, "device " * metal
        fixed = "constant" if metal else "const"
        wrap = "atomic<{}>".format if kernel.atomic else str
        types = [f"const {space}{_type(x.dtype)}" for x in self.inputs]
        types += [space + wrap(_type(dtype)) for dtype in self.call.dtypes]
        scalar = [not x.shape for x in self.inputs] + [False] * len(kernel.outputs)
        lines = [
            f"typedef {_type(value)} {name};"
            if isinstance(value, Dtype)
            else f"constexpr auto {name} = {value};"
            for name, value in self.call.template
        ]
        for name, t, address, single in zip(
            kernel.inputs + kernel.outputs, types, addresses, scalar, strict=True
        ):
            pointer = f"reinterpret_cast<{t}*>({address})"
            lines.append(
                f"const auto {name} = *{pointer};" if single else f"{t}* {name} = {pointer};"
            )
        for n, x in self.described:
            lines.append(
                f"{fixed} int* {n}_shape = _p.{n}_shape; "
                f"{fixed} long* {n}_strides = _p.{n}_strides;"
            )
            lines.append(f"const int {n}_ndim = {len(x.shape)};")
        if metal:
            lines += [f"const uint3 {name} = {value};" for name, value in _POSITIONS.items()]
            lines += [f"const uint {name} = {value};" for name, value in _NUMBERS.items()]
        lines += ["{", f'#line 1 "{kernel.name}"\n{kernel.source!s}', "}\n}"]
        text = "".join(f"  {line}\n" for line in lines)
        if self.call.verbose:
            print(f"The body of {self.name}:\n{text}")
        return text

    def _constness(self) -> list[str]:
        return ["const "] * len(self.inputs) + [""] * len(self.call.dtypes)

    def for_metal(self) -> str:
        count = len(self._constness())
        arguments = [
            *(
                f"device {const}uchar* _m{i} [[buffer({i})]]"
                for i, const in enumerate(self._constness())
            ),
            f"constant _Params& _p [[buffer({count})]]",
            f"constant long* _offsets [[buffer({count + 1})]]",
            "uint _group [[threadgroup_position_in_grid]]",
            "uint _member [[thread_index_in_threadgroup]]",
        ]
        opening = "#include <metal_stdlib>\nusing namespace metal;\n"
        head = f"kernel void {self.name}({', '.join(arguments)}) {{\n"
        body = self._body([f"_m{i} + _offsets[{i}]" for i in range(count)], True)
        return opening + self._preamble() + head + body

    def for_cuda(self) -> str:
        metal = self.call.kernel.language == "metal"
        arguments = "".join(f"{const}char* _m{i}, " for i, const in enumerate(self._constness()))
        head = f'extern "C" __global__ void {self.name}({arguments}'
        head += "const __grid_constant__ _Params _p) {\n"
        head += "  const uint _group = blockIdx.x, _member = threadIdx.x;\n" * metal
        text = (
            self._preamble()
            + head
            + self._body([f"_m{i}" for i in range(len(self._constness()))], metal)
        )
        library = read("prelude_cuda.h") + read("ptx.h") + read("metal_on_cuda.h")
        if not metal:
            return (
                library
                + read("user_cuda.h")
                + text.replace(
                    read("user.metal"), read("user.metal").replace("constant ", "const ")
                )
            )
        text = re.sub(
            r"#include <metal_\w+>|using namespace metal;", "", _SHARED.sub("__shared__", text)
        )
        return f"{library}namespace metal {{\n{text}}}\n"
