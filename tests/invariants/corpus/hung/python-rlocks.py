"""Two threads deadlock on RLocks, which record their owners, while the main thread carries on.

Shows: 2 threads wait for one another
Shows: waits for RLock `Account.lock` at 0x
"""

import threading
import time

both_hold_one = threading.Barrier(2, lambda: print("ready", flush=True))


class Account:
    def __init__(self) -> None:
        self.lock = threading.RLock()

    def pay(self, other: "Account") -> None:
        with self.lock:
            both_hold_one.wait()
            other.lock.acquire()


alice, bob = Account(), Account()
threading.Thread(target=alice.pay, args=(bob,)).start()
threading.Thread(target=bob.pay, args=(alice,)).start()
while True:
    time.sleep(0.05)
