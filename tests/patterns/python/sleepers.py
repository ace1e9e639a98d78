"""Has two threads asleep for as long as stdin is open, one of them far down a recursion."""

import os
import threading


def descend(levels: int) -> None:
    if levels:
        descend(levels - 1)
    else:
        os.read(reader, 1)


def await_input() -> None:
    os.read(0, 1)


reader, writer = os.pipe()
threading.Thread(target=descend, args=[500], daemon=True).start()
print("started", flush=True)
await_input()
