"""Three functions make the same call from the same depth of the C stack."""

import os
import sys

ROUNDS = int(sys.argv[1])
log = os.open("log", os.O_WRONLY | os.O_CREAT)


def hot() -> None:
    os.write(log, b"h")


def warm() -> None:
    os.write(log, b"w")


def rare() -> None:
    os.write(log, b"r")


for number in range(ROUNDS):
    hot()
    hot()
    hot()
    warm()
    if number % 125 == 0:
        rare()
