"""A long call into C keeps the GIL. That is a slow holder, and no hang.

Shows: the interpreter's lock (the GIL), which thread
Shows: long_call
"""

import ctypes
import os
import sys
import threading
import time

extension = ctypes.PyDLL(os.environ["CORPUS"] + "/../python_extension.so")


def tick() -> None:
    while True:
        time.sleep(0.001)


threading.Thread(target=tick, daemon=True).start()
print("ready", flush=True)
extension.long_call(int(sys.argv[1]))
