"""The live view, through a real pseudo-terminal and a terminal emulator."""

import fcntl
import os
import pty
import select
import shutil
import signal
import struct
import subprocess
import termios
import time

import pyte
import pytest
from modilify_oracle import Modilify
from product import flags
from tiny_models import edit_json

HIDE_CURSOR = b"\x1b[?25l"
PATIENCE = 60


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It commits a template's own text and nothing else, so at the first hole it goes on drafting until it is ended."""
    folder = Modilify().save(tmp_path_factory.mktemp("undecided"))
    never = {"max_ponder_steps": 1 << 24, "jump_on_no_progress_after": 1 << 24, "commit_failure_budget": 0.001}
    edit_json(folder / "config.json", denoise_temperature=1, **never)
    return folder


class Terminal:
    """Runs a command as the foreground job of a terminal of its own."""

    def __init__(self, command, columns, rows, variables):
        self.master, self.slave = pty.openpty()
        self.screen = pyte.HistoryScreen(columns, rows, history=1000)
        self.stream, self.output = pyte.ByteStream(self.screen), b""
        self.resize(columns, rows)
        self.mode = termios.tcgetattr(self.slave)
        self.process = subprocess.Popen(
            command,
            stdin=self.slave,
            stdout=self.slave,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read(self):
        """Takes what comes until there is a pause, so that no frame is left half drawn."""
        data = b""
        while select.select([self.master], [], [], 0.01)[0]:
            data += os.read(self.master, 1 << 16)
        self.stream.feed(data)
        self.output += data

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, "\n".join(self.lines())
            self.read()

    def wait_for_draft(self):
        self.wait_until(lambda: self.colors() - {"default"})

    def type(self, keys):
        os.write(self.master, keys)

    def colors(self):
        return {cell.fg for row in self.screen.buffer.values() for cell in row.values() if cell.data.strip()}

    def lines(self):
        """Those that have scrolled away and those on the screen."""
        rows = [*self.screen.history.top, *(self.screen.buffer[y] for y in range(self.screen.lines))]
        text = "\n".join("".join(row[x].data for x in range(self.screen.columns)).rstrip() for row in rows)
        return text.rstrip().split("\n")

    def is_restored(self):
        plain = self.screen.cursor.attrs.fg == "default" and self.colors() <= {"default"}
        wraps = pyte.modes.DECAWM in self.screen.mode
        return plain and wraps and not self.screen.cursor.hidden and termios.tcgetattr(self.master) == self.mode

    def finish(self):
        self.wait_until(lambda: self.process.poll() is not None)
        self.read()
        assert self.is_restored()
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)


@pytest.fixture
def words(model):
    def words(template, **options):
        settings = {"model": model, "device": "cpu", "threads": 1, "seed": 0, "prompt": "Hi", "template": template}
        return ["generate", *flags(**settings | options)]

    return words


@pytest.fixture
def start(impasto, words):
    terminals = []

    def start(template, columns=40, rows=12, variables=None, **options):
        terminals.append(Terminal([impasto.program, *words(template, **options)], columns, rows, variables or {}))
        return terminals[-1]

    yield start
    for terminal in terminals:
        terminal.close()


def test_the_draft_follows_the_text_and_ctrl_c_leaves_the_text_once(start):
    terminal = start("First line\nand so {{60}}")
    terminal.wait_for_draft()
    assert terminal.lines()[0] == "First line"
    assert terminal.lines()[1].startswith("and so")
    assert terminal.screen.buffer[1][0].fg == "default"
    assert terminal.screen.cursor.hidden
    terminal.type(b"\n\n\x03")
    assert terminal.finish() == 130
    assert terminal.lines() == ["First line", "and so"]
    assert (terminal.screen.cursor.x, terminal.screen.cursor.y) == (0, 2)


def test_a_finished_reply_is_what_a_pipe_gets(impasto, words, start):
    template = "Once upon a time\n" * 20 + "{{60}}"
    options = {"max_denoising_steps": 200}
    piped = impasto.run(*words(template, diffusion_show_unmasking=True, **options)).stdout
    assert piped == b"Once upon a time\n" * 20 + b"\n"
    terminal = start(template, **options)
    assert terminal.finish() == 0
    assert terminal.lines() == ["Once upon a time"] * 20


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT], ids=lambda number: number.name)
def test_a_signal_ends_it_with_the_terminal_restored(start, monkeypatch, tmp_path, number):
    monkeypatch.chdir(tmp_path)  # SIGQUIT may leave a core file
    terminal = start("So far {{60}}")
    terminal.wait_for_draft()
    terminal.process.send_signal(number)
    assert terminal.finish() == -number
    assert terminal.lines() == ["So far"]


def test_more_ctrl_c_ends_a_slow_step(start, model, tmp_path):
    slow = shutil.copytree(model, tmp_path / "slow")
    edit_json(slow / "config.json", canvas_length=1 << 16)  # its first step would take minutes
    terminal = start("{{3}}", model=slow)
    terminal.wait_until(lambda: terminal.lines()[0] == "···")
    terminal.wait_until(lambda: terminal.process.send_signal(signal.SIGINT) or terminal.process.poll())
    assert terminal.finish() == -signal.SIGINT
    assert terminal.lines() == [""]


def test_it_draws_again_after_ctrl_z(start):
    terminal = start("So far {{60}}")
    terminal.wait_for_draft()
    terminal.type(b"\x1a")  # with no shell above it, the kernel lets it go on at once
    terminal.wait_until(lambda: terminal.output.count(HIDE_CURSOR) == 2)
    terminal.type(b"\x03")
    assert terminal.finish() == 130
    assert terminal.lines() == ["So far"]


def test_wide_and_combining_characters_wrap_by_their_columns(start):
    terminal = start("日本語のテキスト " + "e\u0301" * 11 + " {{60}}", columns=12)
    terminal.wait_until(lambda: terminal.lines()[:3] == ["日本語のテ", "キスト", "é" * 11])


def test_the_width_option_and_a_resize(start):
    terminal = start("aaa bbb ccc ddd eee fff {{60}}", diffusion_unmasking_width=16, rows=30)
    terminal.wait_until(lambda: terminal.lines()[0] == "aaa bbb ccc ddd")
    terminal.resize(9, 30)
    terminal.wait_until(lambda: terminal.lines()[:3] == ["aaa bbb", "ccc ddd", "eee fff"])
    terminal.resize(40, 30)
    terminal.wait_until(lambda: terminal.lines()[0] == "aaa bbb ccc ddd")
    terminal.type(b"\x03")
    terminal.finish()
    assert terminal.lines() == ["aaa bbb ccc ddd eee fff"]


def test_a_paragraph_taller_than_the_screen_shows_its_end(start):
    text = "".join(f"word{i:05} " for i in range(40))
    terminal = start(text + "{{60}}", columns=20, rows=6)
    terminal.wait_until(lambda: "word00039" in "".join(terminal.lines()) and terminal.colors() - {"default"})
    assert not terminal.screen.history.top
    terminal.type(b"\x03")
    terminal.finish()
    assert " ".join(terminal.lines()) == text.strip()


def test_the_models_text_is_never_obeyed(start):
    attack = "\x1b[2J\x1b]0;title\x07\x9b31m\b"
    terminal = start(f"a{attack}\nb{attack}{{{{1}}}}c{attack}", columns=100)
    shown = "␛[2J␛]0;title␇\ufffd31m␈"
    terminal.wait_until(lambda: f"c{shown}" in "".join(terminal.lines()))
    terminal.type(b"\x03")
    terminal.finish()
    assert terminal.lines() == [f"a{shown}", f"b{shown}"]
    assert terminal.screen.title == ""


def test_confidence_sets_the_tint_unless_no_color_is_set(start):
    terminal = start("{{3}}sure{{9}}")
    terminal.wait_until(lambda: terminal.colors() == {"green", "red"})
    terminal = start("{{3}}sure{{9}}", variables={"NO_COLOR": "1"})
    terminal.wait_until(lambda: "sure" in "".join(terminal.lines()))
    assert terminal.colors() == {"default"}
    assert b"\x1b[0;2m" in terminal.output


def test_each_turn_of_a_chat_is_left_once(start):
    terminal = start("Well {{60}}", chat=True)
    terminal.wait_for_draft()
    terminal.type(b"\x03")
    terminal.wait_until(lambda: terminal.is_restored() and terminal.screen.cursor.y == 1)
    terminal.type(b"More\n")
    terminal.wait_for_draft()
    terminal.type(b"\x03\n")
    assert terminal.finish() == 0
    assert terminal.lines() == ["Assistant: Well", "More", "Assistant: Well"]


@pytest.mark.parametrize("options", [{"no_live": True}, {"no_verbose": True}, {"variables": {"TERM": "dumb"}}], ids=str)
def test_when_it_is_off_the_text_streams_with_no_codes(start, options):
    terminal = start("Plain{{60}}", **options)
    terminal.wait_until(lambda: terminal.output)
    terminal.process.send_signal(signal.SIGINT)
    terminal.finish()
    assert terminal.output == b"Plain\r\n"


def test_json_turns_it_off_and_an_explicit_request_on(start):
    terminal = start("Plain{{60}}", json=True, diffusion_show_unmasking=True, max_denoising_steps=200)
    assert terminal.finish() == 0
    assert b"\x1b" not in terminal.output
    start("Plain{{60}}", no_verbose=True, diffusion_show_unmasking=True).wait_for_draft()


def test_padding_is_left_out_of_a_draft(start, model, tmp_path):
    padded = shutil.copytree(model, tmp_path / "padded")
    (padded / "tokenizer.json").write_text((model / "tokenizer.json").read_text().replace("<|endoftext|>", "<pad>"))
    terminal = start("{{1}}end<pad><pad>", model=padded)
    terminal.wait_until(lambda: terminal.lines()[-1].endswith("end"))
