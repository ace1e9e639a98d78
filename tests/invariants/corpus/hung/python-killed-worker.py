"""A Pool replaces a worker that was killed, but the worker's task is lost.

Shows: waits for Pool result `result`
Shows: multiprocessing.SimpleQueue
"""

import multiprocessing
import os
import signal


def crash() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


pool = multiprocessing.get_context("fork").Pool(2)
result = pool.apply_async(crash)
print("ready", flush=True)
result.get()
