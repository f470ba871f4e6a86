"""Commands that call back into Python, for libraries such as LAPACK and `scipy.fft`."""

from cpython.exc cimport PyErr_SetInterrupt
from cpython.ref cimport PyObject

from nuvec.runtime.command cimport Command

from nuvec.runtime.plan import Kernel

# The queue copies a failure's text before another command of the CPU runs.
cdef bytes failure


cdef const char* run(const Command* command) noexcept with gil:
    global failure
    cdef bint interrupted = False
    cdef int i
    addresses = [<size_t>command.bindings[i].block.address + command.bindings[i].offset
                 for i in range(command.count)]
    try:
        while True:
            try:
                (<object>command.kernel)(addresses)
                return NULL
            except KeyboardInterrupt:
                # The result must stay usable, so Ctrl-C takes effect once it is there.
                interrupted = True
    except BaseException as error:
        failure = (str(error) or type(error).__name__).encode(errors="replace")
        return failure
    finally:
        if interrupted:
            PyErr_SetInterrupt()


def kernel(str name not None, function not None):
    """A kernel that calls `function` with the addresses of its buffers. It may be called again."""
    return Kernel(name, <size_t>run, <size_t><PyObject*>function, function)
