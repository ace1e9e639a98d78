"""Busy threads share the GIL. One holds a lock all the while, and another waits for it.

Shows: Lock `model`, which thread
Shows: (trainer) holds
Shows: python-busy-threads.py:25
"""

import sys
import threading
import time

deadline = time.monotonic() + int(sys.argv[1])
model = threading.Lock()
is_training = threading.Event()


def compute() -> None:
    while time.monotonic() < deadline:
        pass


def train() -> None:
    with model:
        is_training.set()
        compute()


threading.Thread(target=compute).start()
threading.Thread(target=train, name="trainer").start()
is_training.wait()
print("ready", flush=True)
with model:
    pass
