"""A module, as it is imported, joins a thread that imports the same module.

Shows: (loader) waits for module `plugin`, which thread
Shows: is importing
Shows: waits for the end of thread
"""

import importlib
import pathlib
import sys

PLUGIN = """
import threading
loader = threading.Thread(target=lambda: __import__("plugin"), name="loader")
loader.start()
print("ready", flush=True)
loader.join()
"""

pathlib.Path("plugin.py").write_text(PLUGIN)
sys.path.insert(0, ".")
importlib.import_module("plugin")
