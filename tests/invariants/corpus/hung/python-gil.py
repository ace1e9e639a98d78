"""One thread holds a C mutex and needs the GIL; the other holds the GIL and needs the mutex.

Shows: mutex `registry`, which thread
Shows: (first) waits for the interpreter's lock (the GIL), which thread
Shows: call_with_registry
Shows: let_go_of_the_gil
"""

import ctypes
import os
import threading
import time

extension = ctypes.PyDLL(os.environ["CORPUS"] + "/../python_extension.so")
has_mutex = threading.Event()


def let_go_of_the_gil() -> None:
    has_mutex.set()
    while True:
        time.sleep(0.01)


callback = ctypes.PYFUNCTYPE(None)(let_go_of_the_gil)
threading.Thread(target=extension.call_with_registry, args=(callback,), name="first").start()
has_mutex.wait()
print("ready", flush=True)
extension.call_with_registry(callback)
