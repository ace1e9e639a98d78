"""Two threads take two plain locks in opposite orders, and the main thread waits for them to exit.

Shows: (forward) waits for Lock `ledger`, which thread
Shows: (backward) waits for Lock `accounts`, which thread
Shows: before Python can exit
Shows: python-locks.py:19
"""

import threading

accounts = threading.Lock()
ledger = threading.Lock()
both_hold_one = threading.Barrier(2, lambda: print("ready", flush=True))


def take(first: "threading.Lock", second: "threading.Lock") -> None:
    with first:
        both_hold_one.wait()
        with second:
            pass


threading.Thread(target=take, args=(accounts, ledger), name="forward").start()
threading.Thread(target=take, args=(ledger, accounts), name="backward").start()
