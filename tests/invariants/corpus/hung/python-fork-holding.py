"""The program forks while another thread holds a lock, which the child then wants.

Shows: waits for RLock `cache`, whose owner has ended, or was left behind by a fork
"""

import os
import threading
import time
import warnings

cache = threading.RLock()
is_held = threading.Event()
has_forked = threading.Event()


def refresh() -> None:
    with cache:
        is_held.set()
        has_forked.wait()


warnings.simplefilter("ignore", DeprecationWarning)
threading.Thread(target=refresh).start()
is_held.wait()
if os.fork() == 0:
    print("ready", flush=True)
    cache.acquire()
has_forked.set()
while True:
    time.sleep(0.05)
