"""Sleeps in many kinds of place, and prints Python's own account of each stack as JSON."""

import asyncio
import json
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType


def pause() -> None:
    """Sleeps long enough to be sampled."""
    # Both calls are on one line, so that their stacks are the same.
    time.sleep(print_stack(sys._getframe()))


def print_stack(innermost: FrameType) -> float:
    stack = []
    frame: FrameType | None = innermost
    while frame:
        code = frame.f_code
        stack.append([getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno])
        frame = frame.f_back
    os.write(1, json.dumps(stack).encode() + b"\n")
    return 0.01


class Shop:
    def __init__(self, is_slow: bool) -> None:
        if is_slow:
            pause()

    def __del__(self) -> None:
        if hasattr(self, "is_last"):
            pause()


def open_shops() -> None:
    """From 3.13 on, a class that is called often has a hidden frame below its `__init__`."""
    for number in range(100):
        shop = Shop(number == 99)
    vars(shop)["is_last"] = True


def numbers() -> Iterator[int]:
    yield 1
    pause()
    yield 2


def delegate() -> Iterator[int]:
    yield from numbers()


async def fetch() -> None:
    await asyncio.sleep(0)
    pause()


async def serve() -> None:
    await asyncio.gather(fetch(), fetch())


def run_source(name: str, file: str, body: str = "") -> None:
    """The code is freed at once, and the next takes its address."""
    names = {"pause": pause}
    source = f"def {name}():\n{body} pause()\n{name}()"
    exec(compile(source, file, "exec"), names)  # noqa: S102
    names.clear()


def main() -> None:
    open_shops()
    list(delegate())
    for _ in delegate():
        pass
    asyncio.run(serve())
    thread = threading.Thread(target=pause)
    thread.start()
    thread.join()
    child = multiprocessing.Process(target=pause)
    child.start()
    child.join()
    for number in range(3):
        run_source(f"step{number}", f"made{number}.py", "\n" * number)
    # Characters of one, two and four bytes.
    run_source("café", "größe.py")
    run_source("保存", "🐍.py")
    # Long steps through the lines and through the instructions, and a step back.
    run_source("long", "long.py", " x = 1\n" * 700 + "\n" * 5000)
    run_source("loop", "loop.py", " for x in (\n 1,\n pause()\n ): pass\n")


main()
