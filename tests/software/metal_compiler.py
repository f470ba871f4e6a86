"""Takes the place of Apple's shader compiler: builds a source's kernels for the runner."""

import re

from tests.software import metal_language, toolchain
from tests.software.metal_language import APPLE

# Whether every source goes through the check, which takes longer than the build.
CHECKS_ALL = False

_KERNEL = re.compile(
    r"(?:\[\[max_total_threads_per_threadgroup\((?P<threads>\d+)\)\]\]\s*)?"
    r"kernel void (?P<name>\w+)\((?P<arguments>[^{]*)\) \{(?P<body>.*?)\n\}",
    re.DOTALL,
)
_ARGUMENT = re.compile(
    r"\s*(?P<type>.+?) (?P<name>\w+) \[\[(?P<role>\w+)(?:\((?P<slot>\d+)\))?\]\],?", re.DOTALL
)
_POSITIONS = {
    "threadgroup_position_in_grid": "runner::group()",
    "thread_index_in_threadgroup": "runner::member()",
}


def _plain(kernel, body):
    arguments = ", ".join(
        f"{a['type']} {a['name']}" for a in _ARGUMENT.finditer(kernel["arguments"])
    )
    return f"void {kernel['name']}({arguments}) {{{body}\n}}"


def _for_running(kernel):
    body = toolchain.with_shared_memory(kernel["body"], "threadgroup")
    values, described = [], []
    for argument in _ARGUMENT.finditer(kernel["arguments"]):
        if argument["role"] != "buffer":
            values.append(_POSITIONS[argument["role"]])
            continue
        pointee = argument["type"][:-1]
        values.append(
            "*" * argument["type"].endswith("&")
            + f"static_cast<{pointee}*>(slots[{argument['slot']}])"
        )
        described.append(f"{argument['slot']}, sizeof({pointee}), {int('const' not in pointee)}")
    name = kernel["name"]
    return f"""__attribute__((noinline)) static {_plain(kernel, body)}
        __attribute__((no_sanitize("thread"))) static void {name}_call(void** slots) {{
          {name}({", ".join(values)});
        }}
        extern "C" {{
          struct {{ void (*call)(void**); ulong words[{2 + 3 * 31}]; }} {name}_reflection = {{
            {name}_call, {{{kernel["threads"] or 0}, {len(described)}, {", ".join(described)}}}}};
        }}"""


def _build_users(source):
    """A user's kernel may call more than the stand-in declares, so CUDA's version of it serves."""
    names = ("prelude_cuda.h", "ptx.h", "metal_on_cuda.h")
    library = toolchain.without_ptx("".join(toolchain.shader_text(n) for n in names))
    # The pattern ends a kernel at a brace in the first column.
    before, head, body = re.split(r"(kernel void .*\n)", source)
    text = _KERNEL.sub(_for_running, head + body.rstrip()[:-1].replace("\n}", "\n }") + "\n}")
    before = re.sub(r"#include <metal_\w+>", "", before)
    opening = toolchain.BUILTINS + library
    return toolchain.kernels(f"{opening}namespace metal {{\n{before}{text}}}", "-std=c++17")


def build(source, function=None):
    """A shared object with the source's kernels, or with only one of a library that was checked."""
    if "\nusing namespace metal;" in source:
        return _build_users(source)
    if function is None and CHECKS_ALL:
        metal_language.check(source)
    text = _KERNEL.sub(lambda k: _for_running(k) if function in (None, k["name"]) else "", source)
    # Without address spaces the prelude's overloads for threadgroup memory are duplicates.
    text = re.sub(r"template <typename T>\sinline \w+ (read|write)\(threadgroup [^}]*}", "", text)
    # Unrolling would only make the build slow.
    text = re.sub(r'_Pragma\("clang loop .*"\)', "", text).rstrip()
    return toolchain.kernels(text, "-std=c++14", "-I", APPLE)
