"""A queue's consumer has died, so a join of the queue, and a wait for an event, never end.

Shows: waits for Queue `jobs`
Shows: (reporter) waits for Event `finished`
"""

import queue
import threading

jobs: "queue.Queue[int]" = queue.Queue()
finished = threading.Event()

jobs.put(1)
threading.Thread(target=jobs.get).start()
threading.Thread(target=lambda: finished.wait(), name="reporter").start()
print("ready", flush=True)
jobs.join()
finished.set()
