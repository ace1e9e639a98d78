"""Threads in every kind of wait, for python_waits.rs. The argument names the scene."""

from __future__ import annotations

import concurrent.futures
import json
import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

expected: dict[str, dict[str, Any]] = {}
never = threading.Event()
named_lock = threading.Lock()


def start(name: str, target: Callable[[], object]) -> None:
    threading.Thread(target=target, name=name, daemon=True).start()


def expect(noun: str, thing: object, wait: Callable[[], object], holder: str | None) -> None:
    """`thing` is None where the program has no object for what it awaits."""
    name = f"waiter {len(expected)}"
    address = None if thing is None else hex(id(thing))
    expected[name] = {"noun": noun, "address": address, "holder": holder}
    start(name, wait)


def hold(name: str, manager: AbstractContextManager[object]) -> None:
    has_it = threading.Event()

    def keep() -> None:
        with manager:
            try:
                for _ in range(1):
                    has_it.set()
                    never.wait()
            finally:
                pass

    start(name, keep)
    has_it.wait()


def enter(manager: AbstractContextManager[object]) -> Callable[[], None]:
    def wait() -> None:
        with manager:
            pass

    return wait


def wait_on_locks() -> None:
    hold("lock's holder", named_lock)
    expect("Lock `named_lock`", named_lock, enter(named_lock), "lock's holder")
    expect("Lock", named_lock, named_lock.acquire, "lock's holder")

    rlock = threading.RLock()
    hold("rlock's holder", rlock)
    expect("RLock", rlock, enter(rlock), "rlock's holder")

    guard = threading.Lock()
    hold("condition's holder", threading.Condition(guard))
    expect("Lock", guard, enter(guard), "condition's holder")


def wait_on_locks_with_no_holder() -> None:
    """One thread has left its `with` block, and another has let go in `Condition.wait`."""
    lock = threading.Lock()
    condition = threading.Condition(lock)
    has_entered = threading.Semaphore(0)

    def leave() -> None:
        with lock:
            pass
        has_entered.release()
        never.wait()

    def let_go() -> None:
        with condition:
            has_entered.release()
            condition.wait()

    start("former holder", leave)
    expect("Condition", condition, let_go, None)
    has_entered.acquire()
    has_entered.acquire()
    lock.acquire()
    expect("Lock", lock, enter(lock), None)


def wait_on_a_file() -> None:
    read_end, write_end = os.pipe()
    file = os.fdopen(write_end, "wb")
    start("writer", lambda: file.write(bytes(1 << 20)))
    os.read(read_end, 1)
    expect("the lock of buffered file", file, file.flush, "writer")


def wait_for_notices() -> None:
    event = threading.Event()
    expect("Event", event, event.wait, None)
    semaphore = threading.BoundedSemaphore(0)
    expect("Semaphore", semaphore, semaphore.acquire, None)
    barrier = threading.Barrier(2)
    expect("Barrier", barrier, barrier.wait, None)
    jobs: queue.Queue[int] = queue.LifoQueue()
    expect("Queue", jobs, jobs.get, None)
    simple: queue.SimpleQueue[int] = queue.SimpleQueue()
    expect("SimpleQueue", simple, lambda: list(iter(simple.get, None)), None)
    shared = multiprocessing.get_context("fork").Lock()
    shared.acquire()
    expect("multiprocessing.Lock", shared, enter(shared), None)

    pool = concurrent.futures.ThreadPoolExecutor(1, thread_name_prefix="pool")
    future = pool.submit(never.wait)
    expect("Future", future, future.result, "pool_0")
    futures = [future]
    expect("the Futures in", None, lambda: concurrent.futures.wait(futures), None)

    joined = threading.Thread(target=never.wait, name="jöined", daemon=True)
    joined.start()
    expect("the end of thread", None, joined.join, "jöined")


def wait_on_the_import_lock() -> None:
    is_searching = threading.Event()

    class StuckFinder:
        def find_spec(self, *_: object) -> None:
            is_searching.set()
            never.wait()

    sys.meta_path.insert(0, StuckFinder())  # type: ignore[arg-type, unused-ignore]
    start("importer", lambda: __import__("one"))
    is_searching.wait()
    expect("the import lock", None, lambda: __import__("other"), "importer")


def every_wait() -> None:
    """Answers a line of input with what the threads should be waiting for, and where."""
    wait_on_locks()
    wait_on_locks_with_no_holder()
    wait_on_a_file()
    wait_for_notices()
    wait_on_the_import_lock()
    print("ready", flush=True)
    sys.stdin.readline()
    frames = sys._current_frames()
    for thread in threading.enumerate():
        if thread.name in expected and thread.ident:
            stack = traceback.walk_stack(frames[thread.ident])
            places = [(frame.f_code.co_filename, line) for frame, line in stack]
            expected[thread.name].update(tid=thread.native_id, places=places)
    print(json.dumps(expected), flush=True)
    os._exit(0)


def deadlock_beside_a_loop() -> None:
    one, other = threading.Lock(), threading.Lock()
    both_hold_one = threading.Barrier(2, lambda: print("ready", flush=True))

    def take(first: AbstractContextManager[object], second: AbstractContextManager[object]) -> None:
        with first:
            both_hold_one.wait()
            with second:
                pass

    start("forward", lambda: take(one, other))
    start("backward", lambda: take(other, one))
    while True:
        time.sleep(0.05)


def await_own_handler() -> None:
    signal.signal(signal.SIGINT, lambda *_: never.set())
    print("ready", flush=True)
    never.wait()


def fork_holding_a_lock() -> None:
    hold("holder", named_lock)
    if os.fork() == 0:
        print("ready", flush=True)
        named_lock.acquire()
    time.sleep(100)


globals()[sys.argv[1]]()
