"""What counts as a fault in a refusal, and the caps under which a fuzzer's child runs."""

import contextlib
import dis
import re
import resource
import signal
import traceback
from pathlib import Path

DOCUMENTED = (ValueError, TypeError, IndexError, BufferError)
MEMORY_CAP = 3 << 30
# Of the processor, so that a busy machine changes nothing.
SECONDS_CAP = {"cpu": 4, "cuda:0": 40}


class Fault(Exception):
    def __init__(self, kind, detail=""):
        super().__init__(kind, detail)
        self.kind, self.detail = kind, str(detail)[:300]


class TooSlow(BaseException):
    pass


def prepare_caps():
    def stop(number, frame):
        raise TooSlow

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGVTALRM, stop)


@contextlib.contextmanager
def memory_cap(extra=0):
    """Beyond what is reserved now, which in the simulator is far more than is in use."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    cap = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    cap += MEMORY_CAP + extra
    resource.setrlimit(
        resource.RLIMIT_DATA, (cap if before[0] < 0 else min(cap, before[0]), before[1])
    )
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


@contextlib.contextmanager
def time_cap(device):
    """Python is interrupted. Native code that goes on for as long again ends the process."""
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_CAP[device])
    signal.setitimer(signal.ITIMER_PROF, 2 * SECONDS_CAP[device])
    try:
        yield
    except TooSlow as error:
        raise Fault("too slow", origin(error, -2)) from None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.setitimer(signal.ITIMER_PROF, 0)


def origin(error, depth=-1):
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((f for f in frames[depth::-1] if "/adapter/" in f.filename), frames[depth])
    return f"{frame.filename.rpartition('/adapter/')[2]}:{frame.lineno}"


def is_deliberate(error):
    """Whether a `raise` of ours made it, rather than an operation that tripped over the input."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    return "/adapter/" in code.co_filename and dis.opname[code.co_code[last.tb_lasti]] in (
        "RAISE_VARARGS",
        "RERAISE",
    )


def judge_refusal(error, names=None, kinds=DOCUMENTED):
    """The message must start with one of the `names`, if there are any."""
    detail = f"{origin(error)} {type(error).__name__}: {error}"
    if isinstance(error, MemoryError):
        if "cannot allocate" not in str(error):
            raise Fault("too much memory", detail)
    elif isinstance(error, RuntimeError) and re.search("fake|tracing", str(error)):
        return
    elif not isinstance(error, kinds):
        raise Fault("undocumented error", detail)
    elif not is_deliberate(error):
        raise Fault("accidental error", detail)
    elif names and str(error).partition(": ")[0] not in names:
        raise Fault("unnamed op", detail)
