"""The program waits for a child whose output it has yet to read.

Shows: waits for room in pipe
Shows: python-subprocess.py:11
"""

import subprocess

child = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
print("ready", flush=True)
child.wait()
