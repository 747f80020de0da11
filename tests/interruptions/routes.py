"""The ways in which a speaker's audio reaches the server. Each route records what its own readers are shown.

A route is entered, given audio with `say`, and told to `finish`. One with a broadcast sets its `link_id`.
"""

import asyncio
import base64
import io
import json
import re
import struct
import sys
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlencode

import httpx
import soundfile
import websockets

from tests.interruptions.readers import WATCH_LINES, Reader, without_labels
from tests.servers import ROOT
from whisper_live.client import AsyncTranscriber, Final, Options, Partial, Ready, Translation

# The page gets its blocks of samples from `speak`, since a busy machine makes a browser's fake microphone stutter.
MICROPHONE = """
const [Context, Worklet] = [AudioContext, AudioWorkletNode];
window.AudioContext = function () { return new Context({ sampleRate: 16000 }); };
window.AudioWorkletNode = function (...parts) {
    const node = new Worklet(...parts);
    const port = { postMessage: () => port.onmessage?.({ data: null }) };
    window.speak = (text) => {
        port.onmessage({ data: new Int16Array(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer) });
    };
    return Object.defineProperty(node, "port", { value: port });
};
"""


class Route(AsyncExitStack):
    offers = ()
    """The options that it can ask for. Redaction can also be the server's."""
    interruptions = ("burst",)
    shows_partials = True

    def __init__(self, run):
        super().__init__()
        self.run, self.scenario, self.address = run, run.scenario, run.speaker_link.address
        self.link_id = None
        self.reader = Reader(type(self).__name__.lower())
        self.readers = [self.reader]
        self.hotwords, self.phrases = run.hotwords, run.phrases

    def start_task(self, coroutine):
        task = asyncio.create_task(coroutine)
        self.callback(task.cancel)
        return task

    def query(self, **values):
        """The query of a socket's URL. These protocols share the names for redaction and replacement."""
        values["redact"] = ["pci"] * (self.scenario.redaction == "client")
        values["replace"] = [f"{phrase}:{spelling}" for phrase, spelling in self.phrases.items()]
        return urlencode({name: str(v).lower() if isinstance(v, bool) else v for name, v in values.items()}, doseq=True)


class Client(Route):
    offers = "speakers", "channels", "redaction", "replacement", "translation", "hotwords", "broadcast", "recording"
    interruptions = "burst", "drop", "restart", "crash"

    async def start(self):
        scenario = self.scenario
        options = Options(
            language=scenario.named_language,
            live=not scenario.recording,
            speakers=scenario.speakers,
            channels=scenario.channel_count,
            separate_channels=scenario.channels == "separate",
            redact=["pci"] * (scenario.redaction == "client"),
            replace=self.phrases,
            translate_to=["de"] * scenario.translation,
            hotwords=self.hotwords,
            broadcast=scenario.broadcast,
        )
        self.reader.by_segment = True
        self._translation = Reader("client's translation", translated=True, by_segment=True)
        self.readers += [self._translation] * scenario.translation
        self._transcriber = await self.enter_async_context(AsyncTranscriber(f"ws://{self.address}", options))
        self._reading = self.start_task(self._read())

    async def say(self, audio):
        await self._transcriber.send(audio)

    async def finish(self):
        await self._transcriber.end()
        await self._reading

    async def _read(self):
        finals, partials = [], {}
        async for event in self._transcriber:
            match event:
                case Ready(watch_url=str(url)):
                    self.link_id = url.rpartition("/")[2]
                case Translation(segment):
                    self._translation.show([*self._translation.lines, segment.text])
                case Partial(segment, _, committed):
                    partials[segment.channel] = segment.text[:committed], segment.text[committed:]
                case Final(segment):
                    finals.append(segment)
                    partials.pop(segment.channel, None)
            if isinstance(event, Partial | Final):
                self.reader.show((each.text for each in finals), partials.values(), (each.speaker for each in finals))


class Command(Route):
    """`whisper-live transcribe -` in a process of its own, with every kind of `-o` file."""

    offers, interruptions, shows_partials = Client.offers, Client.interruptions, False

    async def start(self):
        scenario, forms = self.scenario, ("txt", "json", "srt", "vtt")
        flags = {
            f"--language={scenario.named_language}": scenario.named_language,
            "--speakers": scenario.speakers,
            "--separate_channels": scenario.channels == "separate",
            "--redact=pci": scenario.redaction == "client",
            "--translate_to=de": scenario.translation,
            f"--hotwords={','.join(self.hotwords)}": self.hotwords,
            "--broadcast": scenario.broadcast,
            **{f"--replace={phrase}:{spelling}": True for phrase, spelling in self.phrases.items()},
            **{f"--output={self.run.folder}/talk.{form}": True for form in forms},
        }
        names = [f"talk{code}.{form}" for code in ["", ".de"][: 1 + scenario.translation] for form in forms]
        self._files = [Reader(name, translated=".de." in name, by_segment=name.endswith("json")) for name in names]
        self.readers += self._files
        command = sys.executable, "-m", "whisper_live", "transcribe", "-", f"--url={self.address}"
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        self._process = await asyncio.create_subprocess_exec(*command, *filter(flags.get, flags), **pipes, cwd=ROOT)
        self.push_async_callback(self._kill)
        self._notes = []
        self._reading = [self.start_task(self._read()), self.start_task(self._read_notes())]
        # A header with a length makes it a recording, and one without makes it live.
        count, size = scenario.channel_count, self.run.recording_bytes if scenario.recording else 0x7FFFFFFF
        fields = b"RIFF", size + 36, b"WAVEfmt ", 16, 1, count, 16000, 32000 * count, 2 * count, 16, b"data", size
        self._process.stdin.write(struct.pack("<4sI8sIHHIIHH4sI", *fields))

    async def say(self, audio):
        assert self._process.returncode is None, self._notes
        self._process.stdin.write(audio.tobytes())

    async def finish(self):
        self._process.stdin.close()
        await asyncio.gather(*self._reading)
        assert await self._process.wait() == 0, self._notes
        self._read_files()

    async def _read(self):
        async for line in self._process.stdout:
            if not line.startswith(b"[de]"):
                self.reader.show([*self.reader.lines, without_labels(line.decode())])
            self._read_files()

    def _read_files(self):
        for reader in self._files:
            reader.show_file(self.run.folder / reader.name)

    async def _read_notes(self):
        async for line in self._process.stderr:
            self._notes.append(line.decode())
            if link := re.search(r"/watch/([\w-]+)", self._notes[-1]):
                self.link_id = link[1]

    async def _kill(self):
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()


class Page(Route):
    offers = "speakers", "hotwords", "broadcast"
    interruptions = (*Client.interruptions, "change")

    async def start(self):
        self.reader.by_segment = True
        self._page = page = await self.run.open_tab(f"http://{self.address}/", self.reader, WATCH_LINES, MICROPHONE)
        await page.select_option("#language", self.scenario.named_language or "")
        await page.set_checked("#speakers", self.scenario.speakers)
        await page.fill("#hotwords", ", ".join(self.hotwords))
        if self.scenario.broadcast:
            await page.click("#share")
            await page.wait_for_function("() => document.querySelector('#link').value")
            self.link_id = (await page.input_value("#link")).rpartition("/")[2]
            await page.keyboard.press("Escape")
        await page.click("#main")
        await page.wait_for_selector("body[data-state=live]")

    async def say(self, audio):
        await self._page.evaluate("(text) => speak(text)", base64.b64encode(audio.tobytes()).decode())

    async def change(self, draw):
        page, language = self._page, self.scenario.language
        match draw.choice(["speakers", "hotwords", "language", *["translate"] * (language == "en")]):
            case "hotwords":
                await page.fill("#hotwords", ", ".join([*self.hotwords, f"term{draw.randrange(1000)}"]))
                await page.locator("#hotwords").blur()
            case "language":
                await page.select_option("#language", "" if await page.input_value("#language") else language)
            case switch:
                await page.click(f"#{switch}")

    async def finish(self):
        await self._page.click("#main")
        await self._page.wait_for_selector("body[data-state=idle]")
        async with self._page.expect_download() as download:
            await self._page.click("[data-format=srt]")
        await (await download.value).save_as(path := self.run.folder / "page.srt")
        self.readers.append(saved := Reader(path.name))
        saved.show_file(path)


class Socket(Route):
    """Another service's protocol. Its clients cannot resume, so its link may stall but never breaks."""

    async def connect(self, path, **query):
        url = f"ws://{self.address}{path}?{self.query(**query)}"
        self._socket = await self.enter_async_context(websockets.connect(url, ping_interval=None))
        self._reading = self.start_task(self._read())

    async def send(self, **message):
        await self._socket.send(json.dumps(message))

    async def say(self, audio):
        await self._socket.send(audio.tobytes())

    async def finish(self):
        await self.send(type="CloseStream")
        await self._reading

    def show(self, text, final):
        lines = self.reader.lines
        self.reader.show(*(([*lines, text], []) if final else (lines, [("", text)])))

    async def _read(self):
        async for data in self._socket:
            message = json.loads(data)
            assert "error" not in message.get("type", "").lower(), message
            self.receive(message)


class Deepgram(Socket):
    offers = "speakers", "channels", "redaction", "replacement", "hotwords"

    async def start(self):
        scenario = self.scenario
        audio = {"encoding": "linear16", "sample_rate": 16000, "channels": scenario.channel_count}
        options = {"diarize": scenario.speakers, "multichannel": scenario.channels == "separate"}
        language = scenario.named_language or "multi"
        await self.connect(
            "/v1/listen", **audio, **options, language=language, interim_results=True, keyterm=self.hotwords
        )

    def receive(self, message):
        if message["type"] == "Results":
            self.show(message["channel"]["alternatives"][0]["transcript"], message["is_final"])


class Flux(Socket):
    offers, interruptions = ("redaction", "replacement", "hotwords"), ("burst", "change")

    async def start(self):
        audio = {"encoding": "linear16", "sample_rate": 16000}
        await self.connect("/v2/listen", **audio, model="flux-general-multi", keyterm=self.hotwords)

    async def change(self, draw):
        await self.send(type="Configure", keyterms=[*self.hotwords, f"term{draw.randrange(1000)}"])

    def receive(self, message):
        if message["type"] == "TurnInfo":
            self.show(message["transcript"], message["event"] == "EndOfTurn")


class Vosk(Socket):
    offers = "redaction", "replacement", "hotwords"

    async def start(self):
        await self.connect("/vosk", punctuate=True, language=self.scenario.named_language or [])
        await self.send(config={"sample_rate": 16000, "phrase_list": self.hotwords})

    async def finish(self):
        await self.send(eof=1)
        await self._reading

    def receive(self, message):
        self.show(message.get("text", message.get("partial")), "text" in message)


class Realtime(Socket):
    offers, interruptions = ("speakers", "redaction", "replacement", "hotwords"), ("burst", "change")
    shows_partials = False

    async def start(self):
        self._deltas = ""
        await self.connect("/v1/realtime", intent="transcription", speakers=self.scenario.speakers)
        await self._update(self.hotwords)

    async def say(self, audio):
        await self.send(type="input_audio_buffer.append", audio=base64.b64encode(audio.tobytes()).decode())

    async def change(self, draw):
        await self._update([*self.hotwords, f"term{draw.randrange(1000)}"])

    async def finish(self):
        await self.send(type="input_audio_buffer.commit")

    def receive(self, message):
        if message["type"].endswith("transcription.delta"):
            self._deltas += message["delta"]
            self.reader.show(self.reader.lines, [(self._deltas, "")])
        elif message["type"].endswith("transcription.completed"):
            self._deltas = ""
            self.show(message["transcript"], final=True)

    async def _update(self, keywords):
        transcription = {"keywords": keywords, "language": self.scenario.named_language}
        audio = {"input": {"format": {"type": "audio/pcm", "rate": 16000}, "transcription": transcription}}
        await self.send(type="session.update", session={"type": "transcription", "audio": audio})


class Upload(Route):
    """OpenAI's upload, which is always a recording."""

    offers = "speakers", "channels", "redaction", "replacement", "translation", "hotwords"
    shows_partials = False

    async def start(self):
        self._file = io.BytesIO()
        self._wav = soundfile.SoundFile(self._file, "w", 16000, self.scenario.channel_count, format="WAV")

    async def say(self, audio):
        self._wav.write(audio)

    async def finish(self):
        self._wav.close()
        scenario = self.scenario
        fields = {
            "response_format": "verbose_json",
            "language": scenario.named_language or [],
            "speakers": scenario.speakers,
            "separate_channels": scenario.channels == "separate",
            "redact": ["pci"] * (scenario.redaction == "client"),
            "replace": [f"{phrase}:{spelling}" for phrase, spelling in self.phrases.items()],
            "translate_to": ["de"] * scenario.translation,
            "keywords[]": self.hotwords,
        }
        async with httpx.AsyncClient(base_url=f"http://{self.address}", timeout=None) as client:
            reply = await client.post("/v1/audio/transcriptions", data=fields, files={"file": self._file.getvalue()})
        assert reply.is_success, reply.text
        self.reader.by_segment = True
        self.reader.show(segment["text"] for segment in reply.json()["segments"])
        if scenario.translation:
            self.readers.append(translation := Reader("upload's translation", translated=True, by_segment=True))
            translation.show(segment["text"] for segment in reply.json()["translations"]["de"]["segments"])


ROUTES = {route.__name__.lower(): route for route in (Client, Command, Page, Deepgram, Flux, Vosk, Realtime, Upload)}
