"""Two threads take locks in opposite orders, but one gives up in the end.

Shows: Lock `second`, which thread
"""

import sys
import threading

first = threading.Lock()
second = threading.Lock()
both_hold_one = threading.Barrier(2, lambda: print("ready", flush=True))


def insist() -> None:
    with second:
        both_hold_one.wait()
        with first:
            pass


threading.Thread(target=insist).start()
with first:
    both_hold_one.wait()
    second.acquire(timeout=int(sys.argv[1]))
