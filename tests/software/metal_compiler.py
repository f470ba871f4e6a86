"""Takes the place of Apple's shader compiler: checks a source's address spaces, and builds it.

Run as a program it is the stand-in for `xcrun`.
"""

import hashlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from tests.software import toolchain

CLANG = next(
    filter(None, map(shutil.which, ["clang", *(f"clang-{n}" for n in range(24, 15, -1))])), None
)
APPLE = toolchain.HERE / "apple"
CHECKS_ALL = False
MAGIC = "software metallib\n"

_KERNEL = re.compile(
    r"(?:\[\[max_total_threads_per_threadgroup\((?P<threads>\d+)\)\]\]\s*)?"
    r"kernel void (?P<name>\w+)\((?P<arguments>[^{]*)\) \{(?P<body>.*?)\n\}",
    re.DOTALL,
)
_ARGUMENT = re.compile(
    r"\s*(?P<type>.+?) (?P<name>\w+) \[\[(?P<role>\w+)(?:\((?P<slot>\d+)\))?\]\],?", re.DOTALL
)
_ARRAY = re.compile(r"threadgroup (.+) (\w+)\[(.+)\];")
_POSITIONS = {
    "threadgroup_position_in_grid": "runner::group()",
    "thread_index_in_threadgroup": "runner::member()",
}
# What clang accepts and Metal does not.
_FORBIDDEN = {
    r"\blong long\b": "long long",
    r"\[[&=]?\] *[({]": "a lambda",
    r"#include (?!<metal_stdlib>)": "a header other than metal_stdlib",
    r"\b(?:int|uint|long|float|bool|auto|[A-Z]) (?:half|kernel)\b": "a reserved word as a name",
}


def _plain(kernel, body):
    arguments = ", ".join(
        f"{a['type']} {a['name']}" for a in _ARGUMENT.finditer(kernel["arguments"])
    )
    return f"void {kernel['name']}({arguments}) {{{body}\n}}"


def _for_checking(kernel):
    # clang allows an address space on no variable with automatic storage.
    return _plain(
        kernel, _ARRAY.sub(r"threadgroup \1* \2 = nullptr; (void)sizeof(char[\3]);", kernel["body"])
    )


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


def check(source):
    """Raises, with the compiler's message, unless the source keeps to the shared dialect."""
    code = re.sub(r"//.*", "", source)
    for pattern, what in _FORBIDDEN.items():
        if re.search(pattern, code):
            raise RuntimeError(f"error: Metal does not allow {what}")
    if "#pragma METAL fp contract(off)" not in code:
        raise RuntimeError("error: a multiply and an add would be contracted")
    passed = toolchain.CACHE / (
        hashlib.sha256((toolchain.fingerprint() + source).encode()).hexdigest() + ".checked"
    )
    if passed.exists():
        return
    # Metal copies a struct between address spaces, and clang does not, so the prelude's two
    # functions for that are checked by their signatures.
    text = re.sub(r"{\s*(return \*p|\*p = value);\s*}", ";", _KERNEL.sub(_for_checking, source))
    command = [
        CLANG,
        "-std=c++14",
        "-fsyntax-only",
        "-nostdinc",
        "-w",
        "-DCHECK_ADDRESS_SPACES",
        "-I",
        APPLE,
        "-x",
        "c++",
        "-",
    ]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    toolchain.CACHE.mkdir(parents=True, exist_ok=True)
    passed.touch()


def _build_users(source):
    """A user's kernel may call more than the stand-in declares, so CUDA's version of it serves."""
    names = ("prelude_cuda.h", "ptx.h", "metal_on_cuda.h")
    library = toolchain.without_ptx(
        "".join((toolchain.ROOT / "shaders" / n).read_text() for n in names)
    )
    # The pattern ends a kernel at a brace in the first column.
    before, head, body = re.split(r"(kernel void .*\n)", source)
    text = _KERNEL.sub(_for_running, head + body.rstrip()[:-1].replace("\n}", "\n }") + "\n}")
    before = re.sub(r"#include <metal_\w+>", "", before)
    opening = toolchain.BUILTINS + library
    return toolchain.kernels(f"{opening}namespace metal {{\n{before}{text}}}", "-std=c++14")


def build(source, function=None):
    """A shared object with the source's kernels, or with only one of a library that was checked."""
    if "\nusing namespace metal;" in source:
        return _build_users(source)
    if function is None and CHECKS_ALL:
        check(source)
    text = _KERNEL.sub(lambda k: _for_running(k) if function in (None, k["name"]) else "", source)
    # Without address spaces the prelude's overloads for threadgroup memory are duplicates.
    text = re.sub(r"template <typename T>\sinline \w+ (read|write)\(threadgroup [^}]*}", "", text)
    # Unrolling would only make the build slow.
    text = re.sub(r'_Pragma\("clang loop .*"\)', "", text).rstrip()
    return toolchain.kernels(text, "-std=c++14", "-I", APPLE)


def xcrun(arguments):
    if arguments[:3] != ["-sdk", "macosx", "metal"]:
        sys.exit(f"xcrun: error: unable to find utility {arguments}")
    if arguments[3:] == ["--version"]:
        return
    if not {"-fno-fast-math", "-std=metal3.1"} <= set(arguments):
        sys.exit("error: a shader was compiled with fast math, or not as MSL 3.1")
    source = Path(next(word for word in arguments if word.endswith(".metal"))).read_text()
    check(source)
    Path(arguments[arguments.index("-o") + 1]).write_text(MAGIC + source)


if __name__ == "__main__":
    xcrun(sys.argv[1:])
