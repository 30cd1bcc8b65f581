#!/usr/bin/env python3
"""Runs a command on a pseudo-terminal, and writes what it shows as an animated SVG. Needs pyte.

scripts/record_live_view.py docs/live-view.svg "Caption" build/impasto generate --model FOLDER --prompt TEXT
"""

import argparse
import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
from html import escape
from itertools import groupby
from pathlib import Path

import pyte

COLUMNS, ROWS = 80, 6
CELL_WIDTH, CELL_HEIGHT, MARGIN = 9, 20, 16
FRAME_SECONDS, LAST_FRAME_SECONDS = 0.25, 3.0
COLORS = {"default": "#e6edf3", "green": "#56d364", "brown": "#e3b341", "red": "#ff7b72", "cyan": "#7d8590"}


def snapshot(screen: pyte.Screen) -> str:
    runs = []
    for y in range(ROWS):
        cells = [(x, cell) for x, cell in sorted(screen.buffer[y].items()) if cell.data.strip()]
        for color, group in groupby(cells, key=lambda cell: cell[1].fg):
            run = list(group)
            places = " ".join(str(MARGIN + x * CELL_WIDTH) for x, _ in run)
            text = escape("".join(cell.data for _, cell in run))
            runs.append(f'<text x="{places}" y="{(y + 3) * CELL_HEIGHT}" fill="{COLORS[color]}">{text}</text>')
    return "".join(runs)


def record(command: list[str]) -> list[str]:
    master, slave = pty.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
    screen = pyte.Screen(COLUMNS, ROWS)
    stream = pyte.ByteStream(screen)
    frames: list[str] = []
    with subprocess.Popen(command, stdout=slave, env=os.environ | {"TERM": "xterm", "NO_COLOR": ""}) as process:
        is_running = True
        while is_running:
            is_running = process.poll() is None
            data = b""
            while select.select([master], [], [], 0.005)[0]:
                data += os.read(master, 1 << 16)
            stream.feed(data.replace(b"\x1b[0;2m", b"\x1b[0;36m"))  # pyte has no dim text, so cyan stands for it
            if (frame := snapshot(screen)) and [frame] != frames[-1:]:
                frames.append(frame)
    if process.returncode != 0 or not frames:
        raise SystemExit(f"{command[0]} failed or showed nothing")
    return frames


def animate(frames: list[str], caption: str) -> str:
    """A viewer that cannot animate shows the middle frame."""
    seconds = (len(frames) - 1) * FRAME_SECONDS + LAST_FRAME_SECONDS
    times = [index * FRAME_SECONDS / seconds for index in range(len(frames))] + [1]
    width, height = 2 * MARGIN + COLUMNS * CELL_WIDTH, (ROWS + 2) * CELL_HEIGHT
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="15">',
        '<rect width="100%" height="100%" rx="8" fill="#0d1117"/>',
        f'<text x="{MARGIN}" y="26" font-size="13" fill="{COLORS["cyan"]}">{escape(caption)}</text>',
    ]
    for index, frame in enumerate(frames):
        lines.append(
            f'<g opacity="{int(index == len(frames) // 2)}">{frame}<animate attributeName="opacity" values="0;1;0" '
            f'keyTimes="0;{times[index]:.4f};{times[index + 1]:.4f}" calcMode="discrete" dur="{seconds}s" '
            'repeatCount="indefinite"/></g>'
        )
    return "\n".join([*lines, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("caption")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if not arguments.command:
        parser.error("give the command to record")
    arguments.output.write_text(animate(record(arguments.command), arguments.caption), encoding="utf-8")


if __name__ == "__main__":
    main()
