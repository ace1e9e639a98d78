"""Usage: picture.py OUT.png COLUMNSxROWS KEYS COMMAND...

Runs a terminal program in tmux, presses the keys, and draws what it then shows.
"""

import subprocess
import sys
import tempfile
import time

import pyte  # type: ignore[import-not-found]
from PIL import Image, ImageDraw, ImageFont  # type: ignore[import-not-found]

FONT_SIZE, CELL_WIDTH, CELL_HEIGHT, MARGIN = 20, 12, 24, 14
BACKGROUND, FOREGROUND = "#16181d", "#d7dae0"
# pyte gives the terminal's first sixteen colours by their xterm values.
PALETTE = {
    "cd0000": "#ef6b73",
    "00cd00": "#98c379",
    "cdcd00": "#e5c07b",
    "00cdcd": "#56b6c2",
    "7f7f7f": "#5c6370",
    "5c5cff": "#61afef",
}


def capture(columns: int, rows: int, keys: list[str], command: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder:

        def tmux(*arguments: str) -> str:
            return subprocess.check_output(
                ["tmux", "-u", "-f/dev/null", f"-S{folder}/tmux", *arguments], text=True
            )

        def settle() -> None:
            earlier = ""
            for _ in range(100):
                time.sleep(0.4)
                shown = tmux("capture-pane", "-p")
                is_seeking = "…" in shown.partition("\n")[0]
                if shown.strip() and shown == earlier and not is_seeking:
                    return
                earlier = shown
            sys.exit("the screen did not settle")

        tmux("new", "-d", f"-x{columns}", f"-y{rows}", *command)
        try:
            settle()
            tmux("send-keys", *keys)
            settle()
            return tmux("capture-pane", "-peN")
        finally:
            tmux("kill-server")


def draw(columns: int, rows: int, text: str, path: str) -> None:
    screen = pyte.Screen(columns, rows)
    pyte.Stream(screen).feed(text.rstrip("\n").replace("\n", "\r\n"))
    image = Image.new(
        "RGB", (columns * CELL_WIDTH + 2 * MARGIN, rows * CELL_HEIGHT + 2 * MARGIN), BACKGROUND
    )
    pen = ImageDraw.Draw(image)
    fonts = [
        ImageFont.truetype(name, FONT_SIZE)
        for name in ("DejaVuSansMono.ttf", "DejaVuSansMono-Bold.ttf")
    ]
    for row in range(rows):
        for column, cell in screen.buffer[row].items():
            x, y = MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT
            ink = PALETTE.get(cell.fg, FOREGROUND)
            paper = BACKGROUND if cell.bg == "default" else f"#{cell.bg}"
            if cell.reverse:
                ink, paper = paper, ink
            pen.rectangle((x, y, x + CELL_WIDTH - 1, y + CELL_HEIGHT - 1), paper)
            if cell.underscore:
                pen.line((x, y + CELL_HEIGHT - 2, x + CELL_WIDTH, y + CELL_HEIGHT - 2), ink)
            pen.text((x, y), cell.data, ink, fonts[cell.bold])
    image.quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


if __name__ == "__main__":
    width, height = map(int, sys.argv[2].split("x"))
    draw(width, height, capture(width, height, sys.argv[3].split(), sys.argv[4:]), sys.argv[1])
