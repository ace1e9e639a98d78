"""Pools of threads and of processes have nothing to do, beside an asyncio loop that sleeps.

Shows: SimpleQueue
"""

import asyncio
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

with multiprocessing.get_context("fork").Pool(2) as processes, ThreadPoolExecutor(3) as threads:
    processes.map(abs, range(8))
    list(threads.map(abs, range(8)))
    print("ready", flush=True)
    asyncio.run(asyncio.sleep(int(sys.argv[1])))
