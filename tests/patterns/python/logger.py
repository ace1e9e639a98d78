"""Makes small writes from deep inside the standard library."""

import logging


def note(number: int) -> None:
    logging.getLogger("app").warning("%d", number)


logging.basicConfig(filename="log")
for number in range(200):
    note(number)
