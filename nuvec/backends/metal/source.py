"""From shaders to Metal's source, and the libraries of those that are compiled ahead of time.

Nothing here needs a compiled module, so that the build can use it.
"""

import functools
import hashlib
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nuvec.backends.gpu import attention as shared_attention
from nuvec.backends.gpu import kernels, tilings
from nuvec.backends.gpu.shader import Shader, by_family, in_namespace, read
from nuvec.backends.metal import attention
from nuvec.backends.metal.tilings import TILINGS

LANGUAGE = 3 << 16 | 1  # MSL 3.1, as an MTLLanguageVersion
FLAGS = ("-std=metal3.1", "-fno-fast-math", "-mmacosx-version-min=14.0", "-w")


def entry(shader: Shader) -> str:
    """Each buffer is bound at the start of its block, and `offsets` holds the bytes from there.

    A binding's own offset would have to be a multiple of 4, and nothing could be read before it.
    """
    count = len(shader.buffers)
    spaces = ["device const" if t.startswith("const") else "device" for t in shader.buffers]
    arguments = [
        *(f"{space} uchar* m{i} [[buffer({i})]]" for i, space in enumerate(spaces)),
        f"constant nuvec::{shader.params}& p [[buffer({count})]]",
        f"constant long* offsets [[buffer({count + 1})]]",
        "uint group [[threadgroup_position_in_grid]]",
        "uint member [[thread_index_in_threadgroup]]",
    ]
    body = [
        "using namespace nuvec;",
        f"threadgroup {shader.scratch[0]} scratch[{shader.scratch[1]}];",
        *(
            f"device {t}* b{i} = reinterpret_cast<device {t}*>(m{i} + offsets[{i}]);"
            for i, t in enumerate(shader.buffers)
        ),
        "const Position at = {group, member, 0};",
        shader.call,
    ]
    head = f"[[max_total_threads_per_threadgroup({shader.threads})]]\nkernel void {shader.name}("
    return head + ",\n    ".join(arguments) + ") {\n  " + "\n  ".join(body) + "\n}\n"


def source(*shaders: Shader) -> str:
    files = [name for shader in shaders for name in shader.files]
    definitions = "".join(shader.definitions for shader in shaders)
    return read("prelude_metal.h") + in_namespace(files, definitions) + "".join(map(entry, shaders))


@functools.cache
def precompiled() -> dict[Shader, None]:
    return dict.fromkeys(
        [
            *kernels.catalogue(float64=False),
            *tilings.catalogue(TILINGS),
            *shared_attention.catalogue(TILINGS),
            *attention.catalogue(),
        ]
    )


@functools.cache
def family_source(family: str) -> str:
    return source(*by_family(precompiled())[family])


def library_name(family: str) -> str:
    """It holds a digest of the source, so a library built from other shaders is never opened."""
    return f"{family}-{hashlib.sha256(family_source(family).encode()).hexdigest()[:16]}.metallib"


def _metal(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["xcrun", "-sdk", "macosx", "metal", *arguments], capture_output=True, text=True
    )


def compile_library(text: str, target: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file, built = Path(folder, "kernels.metal"), Path(folder, "kernels.metallib")
        file.write_text(text, encoding="utf-8")
        done = _metal(*FLAGS, file, "-o", built)
        if done.returncode:
            raise RuntimeError(f"Apple's shader compiler failed:\n{done.stderr}")
        shutil.copyfile(built, target)


def has_compiler() -> bool:
    return shutil.which("xcrun") is not None and _metal("--version").returncode == 0


def precompile(folder: Path) -> dict[str, str]:
    """Put a library for each family into `folder`. Returns why, for each one that has none."""
    targets = {family: folder / library_name(family) for family in by_family(precompiled())}
    for stale in set(folder.glob("*.metallib")) - set(targets.values()):
        stale.unlink()
    missing = [family for family, target in targets.items() if not target.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        jobs = {f: pool.submit(compile_library, family_source(f), targets[f]) for f in missing}
    return {family: str(error) for family, job in jobs.items() if (error := job.exception())}
