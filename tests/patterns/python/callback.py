"""Is called back by a C library, in which it then sleeps."""

import ctypes

library = ctypes.CDLL("./libvisit.so")


def visitor() -> None:
    library.rest()


def walk() -> None:
    library.visit(ctypes.CFUNCTYPE(None)(visitor))


walk()
