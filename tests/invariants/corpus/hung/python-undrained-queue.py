"""A child cannot exit until its queue's pipe has been read, and the parent joins it first.

Shows: (QueueFeederThread) waits for room in pipe
Shows: waits for the end of process
"""

import multiprocessing

context = multiprocessing.get_context("fork")
results: "multiprocessing.Queue[bytes]" = context.Queue()
child = context.Process(target=results.put, args=(bytes(1 << 20),))
child.start()
print("ready", flush=True)
child.join()
results.get()
