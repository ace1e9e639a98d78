"""A pool's only worker waits for a task that is queued behind its own.

Shows: waits for Future `inner` at 0x
Shows: waits for Future `outer`, which thread
Shows: is running
"""

from concurrent.futures import ThreadPoolExecutor

pool = ThreadPoolExecutor(max_workers=1)


def split() -> int:
    inner = pool.submit(int)
    print("ready", flush=True)
    return inner.result()


outer = pool.submit(split)
outer.result()
