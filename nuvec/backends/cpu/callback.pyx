"""Commands that call back into Python, for libraries such as LAPACK and `scipy.fft`.

They run on the worker, where no signal handler can interrupt them.
"""

from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport PyObject

from nuvec.runtime.command cimport Command

from nuvec.runtime.plan import Kernel

# The queue copies a failure's text before another command of the CPU runs.
cdef bytes failure
cdef unsigned long running_on = 0


def is_inside():
    """Whether this thread is running such a command, and so cannot wait for another."""
    return running_on == <unsigned long>PyThread_get_thread_ident()


cdef const char* run(const Command* command) noexcept with gil:
    global failure, running_on
    cdef int i
    running_on = PyThread_get_thread_ident()
    try:
        (<object>command.kernel)([
            <size_t>command.bindings[i].block.address + command.bindings[i].offset
            for i in range(command.count)])
        return NULL
    except BaseException as error:
        text = str(error) or type(error).__name__
        failure = ("MemoryError: " * isinstance(error, MemoryError) + text).encode(errors="replace")
        return failure
    finally:
        running_on = 0


def kernel(str name not None, function not None):
    """A kernel that calls `function` with the addresses of its buffers."""
    made = Kernel(name, <size_t>run, <size_t><PyObject*>function, function)
    made.calls_python = True
    return made
