"""A microphone, file or stream to one session or several."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from whisper_live.audio import Samples
from whisper_live.audio.files import AudioFile
from whisper_live.client.devices import Microphone, played
from whisper_live.client.display import Display
from whisper_live.client.options import RETRY_SECONDS
from whisper_live.client.sources import paced, read_on, recorded
from whisper_live.client.whisperlive.client import Client, TextCallback
from whisper_live.errors import OptionError
from whisper_live.protocols.transcripts import full_text


class TranscriptionTeeClient:
    def __init__(
        self,
        clients: Sequence[Client],
        save_output_recording: bool = False,
        output_recording_filename: str = "./output_recording.wav",
        mute_audio_playback: bool = False,
    ) -> None:
        if not clients:
            raise OptionError("at least one client is required")
        self.clients = clients
        self.save_output_recording = save_output_recording
        self.output_recording_filename = output_recording_filename
        self.mute_audio_playback = mute_audio_playback
        self.interrupted = False
        """Whether Ctrl-C ended the last call."""

    def __call__(
        self,
        audio: str | os.PathLike[str] | None = None,
        rtsp_url: str | None = None,
        hls_url: str | None = None,
        save_file: str | None = None,
    ) -> str | None:
        """Send the source, or with none the microphone, until it ends or Ctrl-C. Then write each client's SRT file."""
        sources = [source for source in (audio, rtsp_url, hls_url) if source is not None]
        if len(sources) > 1:
            raise OptionError("give only one of audio, rtsp_url and hls_url")
        for client in self.clients:
            if client.finished:
                client.connect()
        warn, began = Display().warn, False
        try:
            if sources:
                with AudioFile(sources[0]) as file:
                    began, chunks = True, read_on(file, sources[0], RETRY_SECONDS, warn)
                    chunks = chunks if file.live else paced(chunks)
                    self._send(chunks if audio is None or self.mute_audio_playback else played(chunks), save_file)
            else:
                with Microphone(warn=warn) as microphone:
                    began = True
                    self._send(microphone, self.output_recording_filename if self.save_output_recording else None)
        finally:
            try:
                self.close_all_clients()
            finally:
                if began:
                    self.write_all_clients_srt()
        for client in self.clients:
            if client.error:
                raise client.error
        return None

    def multicast_packet(self, packet: bytes, unconditional: bool = False) -> None:
        for client in self.clients:
            client.send_packet_to_server(packet)

    def close_all_clients(self) -> None:
        self.multicast_packet(Client.END_OF_AUDIO.encode(), True)
        for client in self.clients:
            client.close_websocket()

    def write_all_clients_srt(self) -> None:
        for client in self.clients:
            client.write_srt_file(client.srt_file_path)

    def _send(self, chunks: Iterable[Samples], recording_path: str | None) -> None:
        self.interrupted = False
        try:
            for chunk in recorded(chunks, recording_path) if recording_path else chunks:
                if all(client.finished for client in self.clients):
                    break
                self.multicast_packet(chunk.tobytes())
        except KeyboardInterrupt:
            self.interrupted = True


class TranscriptionClient(TranscriptionTeeClient):
    """One session. Call it with a source, and it returns the text."""

    def __init__(
        self,
        host: str,
        port: int | str,
        lang: str | None = None,
        translate: bool = False,
        model: str = "small",
        use_vad: bool = True,
        use_wss: bool = False,
        save_output_recording: bool = False,
        output_recording_filename: str = "./output_recording.wav",
        output_transcription_path: str = "./output.srt",
        log_transcription: bool = True,
        mute_audio_playback: bool = False,
        send_last_n_segments: int = 10,
        no_speech_thresh: float = 0.45,
        clip_audio: bool = False,
        same_output_threshold: int = 10,
        transcription_callback: TextCallback | None = None,
        enable_translation: bool = False,
        target_language: str = "fr",
        translation_callback: TextCallback | None = None,
        translation_srt_file_path: str = "./output_translated.srt",
        enable_timestamps: bool = False,
        display_segments: int = 4,
        hotwords: str | None = None,
        enable_diarization: bool = False,
        max_speakers: int = 10,
        word_timestamps: bool = False,
        initial_prompt: str | None = None,
        vad_parameters: dict[str, Any] | None = None,
    ) -> None:
        if save_output_recording and not str(output_recording_filename).endswith(".wav"):
            raise OptionError(f"output_recording_filename must end in .wav: {output_recording_filename}")
        if not str(output_transcription_path).endswith(".srt"):
            raise OptionError(f"output_transcription_path must end in .srt: {output_transcription_path}")
        self.client = Client(
            host,
            port,
            lang,
            translate,
            model,
            output_transcription_path,
            use_vad,
            use_wss,
            log_transcription,
            send_last_n_segments,
            no_speech_thresh,
            transcription_callback=transcription_callback,
            enable_translation=enable_translation,
            target_language=target_language,
            enable_timestamps=enable_timestamps,
            hotwords=hotwords,
            enable_diarization=enable_diarization,
            word_timestamps=word_timestamps,
            initial_prompt=initial_prompt,
            vad_parameters=vad_parameters,
        )
        super().__init__([self.client], save_output_recording, output_recording_filename, mute_audio_playback)

    def __call__(
        self,
        audio: str | os.PathLike[str] | None = None,
        rtsp_url: str | None = None,
        hls_url: str | None = None,
        save_file: str | None = None,
    ) -> str:
        super().__call__(audio, rtsp_url, hls_url, save_file)
        return full_text(self.client.segments)
