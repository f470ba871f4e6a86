"""Reading arrays from files, and exchanging them with other processes."""

from nuvec.backends.cpu import library
from nuvec.backends.cpu.planner import CpuPlanner
from nuvec.core.dtype import uint8
from nuvec.lowering import communication
from nuvec.lowering.blocks import pack
from nuvec.lowering.candidates import Candidate, Task
from nuvec.runtime.plan import Step


def _load(planner: CpuPlanner, task: Task) -> None:
    out, p = task.out, task.params
    known, nbytes = p.file.status, out.size * out.dtype.size
    block = pack(
        "ReadParams",
        descriptor=p.file.fileno(), position=p.position, bytes=nbytes,
        modified=known.st_mtime_ns, changed=known.st_ctime_ns, size=known.st_size,
        links=known.st_nlink, mode=known.st_mode, owner=known.st_uid, group=known.st_gid,
    )  # fmt: skip
    texts = p.opening.encode(errors="replace") + b"\0" + p.file.path + b"\0"
    # The plan owns the file until its command has run; remembering it would keep the file open.
    planner.steps.append(Step(library.kernel("read_file", p.file), block + texts, [out.bind("w")]))
    if p.verify:
        planner.host("crc32", p.verify, [], [out._replace(dtype=uint8).part((nbytes,))], "rw")
    planner.provisional = True


def _decode(planner: CpuPlanner, task: Task) -> None:
    planner.host(task.params.name, task.params.function, task.inputs, task.outputs)
    planner.provisional = True


CANDIDATES = {
    "Load": [Candidate("read", _load)],
    "Decode": [Candidate("Python", _decode)],
    **communication.CANDIDATES,
}
