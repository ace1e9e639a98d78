"""What `cordon trace` costs, beside strace and beside `cordon record --counts`."""

import time
from dataclasses import dataclass
from pathlib import Path

from bench_tracer import ROUNDS, best_of_rounds, under
from harness import figure, heading, run, scratch_folder

TRACE = "cordon trace -o listing"
STRACE = "strace -f -o listing"
PROGRAMS = {
    "dd, a byte at a time": "dd if=/dev/zero of=/dev/null bs=1 count=500000",
    "find": "find /usr/share /usr/lib -size +1G",
    "tar": "tar cf archive.tar /usr/include /usr/share/man",
}


def left_out() -> None:
    best = best_of_rounds(
        {
            "nothing": under(""),
            "cordon record --counts": under("cordon record -o t --counts --"),
            "cordon trace -e trace=openat": under(f"{TRACE} -e trace=openat --"),
        }
    )
    plain = best.pop("nothing")
    heading(f"Time added to a {plain:.0f} ns getppid that -e leaves out, best of {ROUNDS}")
    for name, nanoseconds in best.items():
        figure(name, nanoseconds - plain, "ns")
    counts, filtered = (nanoseconds - plain for nanoseconds in best.values())
    figure("cordon trace -e / cordon record --counts", filtered / counts, "x", at_most=1)


@dataclass(order=True)
class Timing:
    """In seconds: the program's own run, and all until the listing's last line is written."""

    whole: float
    program: float


def timed(tracer: str, program: str) -> Timing:
    Path("listing").unlink(missing_ok=True)
    start = time.perf_counter()
    run(f"{tracer} /usr/bin/time -o elapsed -f %e {program}")
    return Timing(time.perf_counter() - start, float(Path("elapsed").read_text()))


def to_a_file(name: str, program: str) -> None:
    rounds = [(timed("", program), timed(TRACE, program)) for _ in range(ROUNDS)]
    plain, cordon = map(min, zip(*rounds, strict=True))
    listing = Path("listing").read_bytes()
    lines = listing.count(b"\n")
    strace = timed(STRACE, program)

    heading(f"Tracing to a file: {name}, {lines:,} lines, best of {ROUNDS}")
    by_strace = strace.whole - plain.whole
    figure("strace -f adds", by_strace, "s")
    for what, by_cordon in [
        ("to the program's run", cordon.program - plain.program),
        ("with its own start and end", cordon.whole - plain.whole),
    ]:
        figure(f"cordon trace adds, {what}", by_cordon, "s")
        figure("strace -f / that", by_strace / by_cordon, "x", at_least=20)
    figure("places where calls were lost", listing.count(b"cordon lost calls"), "", at_most=0)


if __name__ == "__main__":
    with scratch_folder():
        left_out()
        for program_name, command_line in PROGRAMS.items():
            to_a_file(program_name, command_line)
