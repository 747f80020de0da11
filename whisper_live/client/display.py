"""Shows events. Standard output gets the final text, and a terminal also gets the partial and a progress bar."""

import io
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import segno
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.progress import Progress as Bars
from rich.text import Text

from whisper_live.audio.files import AudioFile, is_url
from whisper_live.client.connection import LOOPBACK_HOSTS
from whisper_live.client.events import Event, Final, Notice, Partial, Progress, Ready, Reconnecting, Translation
from whisper_live.transcripts import Segment, label, printable, timestamp


class Display:
    def __init__(self, timestamps: bool = False) -> None:
        self._timestamps = timestamps
        self._out = Console(highlight=False, force_terminal=sys.stdout.isatty())
        self._errors = Console(stderr=True, highlight=False, force_terminal=sys.stderr.isatty())
        self._screen = self._out if self._out.is_terminal else self._errors
        self._live = Live(
            console=self._screen, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._bars = Bars(
            TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        )
        self._partials: dict[int | None, Text] = {}
        self.reconnecting = False
        self._broadcast: Ready | None = None
        """The event whose link to the captions has been shown."""
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        if self._screen.is_interactive:
            self._live.start()
            self._screen.show_cursor()  # Otherwise Ctrl-Z or a sudden exit would leave the shell with no cursor.
        return self

    def __exit__(self, *_: object) -> None:
        if self._live.is_started:
            with suppress(OSError):  # The terminal has been closed.
                self._live.stop()

    def show_progress_bar(self, title: str, total: float) -> None:
        self._bars.add_task(printable(title), total=total)
        self._redraw()

    def show_progress_of(self, file: AudioFile) -> None:
        """Show a bar for the file's Progress events, if its length is known."""
        if file.duration_seconds:
            self.show_progress_bar(file.name if is_url(file.name) else Path(file.name).name, file.duration_seconds)

    def set_progress(self, completed: float) -> None:
        if self._bars.task_ids:
            self._bars.update(self._bars.task_ids[0], completed=completed)
            self._redraw()

    def note(self, message: str, style: str = "dim") -> None:
        """Print a message to standard error. Any thread may call this."""
        console = self._screen if self._errors.is_terminal else self._errors
        with self._lock:
            console.print(Text(printable(message), style), soft_wrap=True)

    def warn(self, message: str) -> None:
        self.note(f"Warning: {message}", "yellow")

    def show(self, event: Event) -> None:
        match event:
            case Final(segment):
                self._partials.pop(segment.channel, None)
                self._print(self._times(segment), _line(segment))
            case Translation(segment):
                self._print(self._times(segment), f"[{printable(str(segment.language))}] {_line(segment)}")
            case Partial(segment, settled, committed):
                parts = segment.text[:committed], segment.text[committed:settled], segment.text[settled:]
                line = Text.assemble(*zip(map(printable, parts), ("", "dim", "dim italic"), strict=True))
                self._partials[segment.channel] = Text(_label(segment)) + line[line.plain.startswith(" ") :]
                if not segment.text:
                    del self._partials[segment.channel]
                self._redraw()
            case Progress(final_until, transcribed_until):
                self.set_progress(transcribed_until or final_until)
            case Notice(message):
                self.warn(message)
            case Reconnecting(reason):
                self.reconnecting = True
                self.warn(f"{reason}; keeping the audio and trying again")
            case Ready() if self.reconnecting:
                self.reconnecting = False
                self.note("Connected.")
        if isinstance(event, Ready) and event.watch_url and not self._broadcast:
            self._broadcast = event
            self._show_link(event.watch_url)

    def show_how_to_revoke(self) -> None:
        if link := self._broadcast:
            # `echo` is part of the shell, so the key does not appear in the list of processes.
            revoke = f'echo "Authorization: Bearer {link.broadcast_key}" | curl -X DELETE -H @- {link.watch_url}'
            self.note(f"The link shows the last captions for an hour. To revoke it now: {revoke}")

    def _show_link(self, url: str) -> None:
        self.note(f"The captions are at {url}", "bold")
        if urlsplit(url).hostname in LOOPBACK_HOSTS:
            self.warn("only this machine can open that link: give --url with an address that the audience can reach")
        elif self._errors.is_terminal:
            segno.make(url, micro=False).terminal(out=(code := io.StringIO()), compact=True)
            self._screen.print(code.getvalue(), style="bright_white on black", markup=False)

    def _times(self, segment: Segment) -> str:
        return f"[{timestamp(segment.start)} -> {timestamp(segment.end)}] " if self._timestamps else ""

    def _print(self, times: str, text: str) -> None:
        # The commands switch a pipe to UTF-8. Another program's standard output is not ours to change.
        text = text.encode(self._out.encoding, "backslashreplace").decode(self._out.encoding)
        with self._lock:
            if self._out.is_terminal:
                self._live.update(self._status_lines())
                self._out.print(Text.assemble((times, "cyan"), text))
            else:
                # The pipe's reader may print to this terminal, so clear the partial until the next event.
                self._live.update(Group(), refresh=self._live.is_started)
                print(times + text, flush=True)

    def _status_lines(self) -> RenderableType:
        return Group(*self._partials.values(), *([self._bars] if self._bars.task_ids else []))

    def _redraw(self) -> None:
        if self._live.is_started:
            with self._lock:
                self._live.update(self._status_lines(), refresh=True)


def _line(segment: Segment) -> str:
    return _label(segment) + printable(segment.text).strip()


def _label(segment: Segment) -> str:
    return f"{printable(name)}: " if (name := label(segment)) else ""
