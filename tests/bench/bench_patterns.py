"""Each rule's predicted saving beside what its fix saves, and the speed of `report` and of the
strace import."""

import os
import resource
import statistics
from pathlib import Path

from harness import PROJECT, figure, heading, report, run, scratch_folder, seconds_and_mebibytes

EXAMPLES = PROJECT / "examples/patterns"
# Their fixes save waiting, which bench_programs.py measures on real programs.
WAITS = {
    "connect-per-request",
    "lock-contention",
    "nagle-stall",
    "round-trips",
    "sleep-poll",
    "spawn-per-item",
    "sync-per-write",
}
RULES = sorted({source.stem for source in EXAMPLES.glob("*.c")} - WAITS)
ROUNDS = 9
TOLERANCE = 0.3


def fresh_run(command: str) -> float:
    """The command's CPU time in milliseconds, which leaves out freeing the previous run's
    output."""
    Path("output").unlink(missing_ok=True)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1e3 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def predicted_ms(rule: str) -> float | None:
    fresh_run(f"cordon record -o t -- {rule}-slow")
    saved_ns = next(found for found in report("t")["candidates"] if found["rule"] == rule)[
        "time_saved_ns"
    ]
    return None if saved_ns is None else saved_ns / 1e6


def predictions() -> None:
    heading(f"CPU time that each fix saves, median of {ROUNDS}")
    print(f"  {'rule':<20}{'slow, ms':>10}{'saved':>10}{'predicted':>11}{'ratio':>8}")
    close = false_promises = 0
    for rule in RULES:
        # Taking turns spreads a noisy moment over all three.
        rounds = [
            (predicted_ms(rule), fresh_run(f"{rule}-slow"), fresh_run(f"{rule}-fixed"))
            for _ in range(ROUNDS)
        ]
        slow = statistics.median(slow for _, slow, _ in rounds)
        saved = statistics.median(slow - fixed for _, slow, fixed in rounds)
        promises = [promise for promise, _, _ in rounds if promise is not None]
        comparison = f"{'none':>11}"
        if promises:
            predicted = statistics.median(promises)
            comparison = f"{predicted:>11.1f}{predicted / saved:>8.2f}"
            close += abs(predicted - saved) <= TOLERANCE * saved
            false_promises += predicted > 0 >= saved
        print(f"  {rule:<20}{slow:>10.1f}{saved:>10.1f}{comparison}", flush=True)
    figure(f"rules predicted within {TOLERANCE:.0%}", close, at_least=10)
    figure("rules that promise a gain where the fix loses", false_promises, at_most=0)


def all_examples(passes: int, times: int) -> str:
    """A shell script that sets off each of those rules."""
    return "; ".join(f"{rule}-slow {times}" for rule in RULES * passes)


def report_speed() -> None:
    heading("cordon report, on a recording of all the slow examples")
    seconds_a_call = []
    for passes in [2, 20]:
        run(f"cordon record -o t -- sh -c '{all_examples(passes, 16_000)}'")
        millions = sum(row["count"] for row in report("t")["syscalls"]) / 1e6
        seconds, memory = seconds_and_mebibytes("cordon report t")
        seconds_a_call.append(seconds / millions)
        figure(
            f"speed on {millions:.0f} million calls", millions / seconds, "M calls/s", at_least=1
        )
        figure(f"memory on {millions:.0f} million calls", memory, "MiB", at_most=300)
    figure(
        "time for each call, larger / smaller",
        seconds_a_call[1] / seconds_a_call[0],
        "x",
        at_most=1.3,
    )


def import_speed() -> None:
    workload = f"sh -c '{all_examples(1, 2000)}; find /usr/lib -size +1G'"
    for flags in ["-f", "-f -ttt -T -yy"]:
        heading(f"cordon report, on a log of strace {flags}")
        run(f"strace {flags} -o once {workload}")
        once = Path("once").read_bytes()
        seconds_a_byte = []
        for copies in [n * -(-30_000_000 // len(once)) for n in [1, 10]]:
            Path("log").write_bytes(once * copies)
            megabytes = copies * len(once) / 1e6
            seconds, memory = seconds_and_mebibytes("cordon report log")
            seconds_a_byte.append(seconds / megabytes)
            figure(f"speed on {megabytes:.0f} MB", megabytes / seconds, "MB/s", at_least=50)
        figure("memory on the larger", memory, "MiB", at_most=300)
        figure(
            "time for each byte, larger / smaller",
            seconds_a_byte[1] / seconds_a_byte[0],
            "x",
            at_most=1.3,
        )
        peer, _ = seconds_and_mebibytes(
            "awk -F( '{ n = split($1, words, \" \"); counts[words[n]]++ }' log"
        )
        figure("time / that of awk, which only counts the names", seconds / peer, "x")


if __name__ == "__main__":
    with scratch_folder():
        run(f"{EXAMPLES}/prepare")
        os.environ["CORDON_CALIBRATION"] = str(Path("calibration.json").resolve())
        run("cordon calibrate --force --dir .")
        predictions()
        report_speed()
        import_speed()
