"""Usage: timed_loop.py CALLS. Times a cheap call, as `known_calls timed-loop` does in C."""

import os
import sys
import time

# About as deep as a web framework's handler is.
FRAMES = 30


def time_calls(calls: int, frames_left: int) -> float:
    if frames_left:
        return time_calls(calls, frames_left - 1)
    start_ns = time.thread_time_ns()
    for _ in range(calls):
        os.getppid()
    return (time.thread_time_ns() - start_ns) / calls


print(f"ns per call: {time_calls(int(sys.argv[1]), FRAMES):.1f} on the CPU")
