"""Decoding of a long FLAC or MP3 file in parts, on several threads.

Decoding packet by packet takes the GIL some 400,000 times for an hour of MP3, so threads cannot share that work. But
both formats can be cut between any two frames, and FFmpeg's `amovie` filter decodes a whole part in one call.
"""

import gc
import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from whisper_live.audio import SAMPLE_RATE, Channels, headers
from whisper_live.audio.convert import Converter
from whisper_live.audio.track import Track, to_block
from whisper_live.audio.workers import Workers

_PART_SAMPLES = 2**21
"""The usual length of a part, over all its channels: 24 s of CD audio."""
_MAX_PART_SAMPLES = 8 * _PART_SAMPLES
_PART_BYTES = range(2**17, 2**23)
_SHORT_PARTS = 4
_LEAD_FRAMES = {"flac": 1, "mp3": 14}
"""Decoded before each part and dropped: an MP3 frame may use the data of many earlier ones."""
_CUT_SEARCH_BYTES = {"flac": 2**17, "mp3": 2**15}


class IrregularFileError(Exception):
    """The file is damaged, has gaps or changes its format, so the rest must be decoded packet by packet."""


class _Source(NamedTuple):
    format: str
    header: bytes
    """What a part must begin with to be a file of its own."""
    rate: int
    layout: av.AudioLayout


class _Cut(NamedTuple):
    """A boundary between two frames, with the frames around it that both of its parts decode."""

    lead_byte: int
    lead_samples: int
    tail_end_byte: int
    tail_samples: int
    sample: int | None
    """Its position in the audio, if the frames state theirs."""


def decode_parts(reader: headers.Reader, track: Track, separate: bool, workers: Workers) -> Iterator[Channels]:
    """The audio of a seekable file. Raises IrregularFileError, perhaps after some audio, unless it can all be read so.

    The parts do not depend on the number of threads. The track is left ready to be decoded from its start.
    """
    size_bytes, stream = reader.size_bytes, track.stream
    if track.format not in _LEAD_FRAMES or not size_bytes or not track.container.duration or not stream.channels:
        raise IrregularFileError
    if stream.codec_context.codec.canonical_name != track.format or (first_byte := track.first_byte()) is None:
        raise IrregularFileError
    sample_count = track.container.duration / av.time_base * stream.sample_rate * stream.channels
    part_bytes = round((size_bytes - first_byte) * _PART_SAMPLES / max(sample_count, 1))
    part_bytes = min(max(part_bytes, _PART_BYTES.start), _PART_BYTES.stop)
    search_bytes = _CUT_SEARCH_BYTES[track.format]
    if first_byte + part_bytes >= size_bytes - search_bytes or first_byte > _PART_BYTES.stop:
        raise IrregularFileError
    # The model waits for the first audio, so the file begins with short parts, which are done sooner.
    short_bytes = max(part_bytes // _SHORT_PARTS, _PART_BYTES.start)
    offsets = [
        0,
        *range(first_byte + short_bytes, first_byte + part_bytes - short_bytes + 1, short_bytes),
        *range(first_byte + part_bytes, size_bytes - search_bytes, part_bytes),
        size_bytes,
    ]
    # A FLAC part gets the file's STREAMINFO block, marked as the last block.
    header = b"fLaC\x80" + reader.peek(headers.id3_end(reader.head) + 5, 37) if track.format == "flac" else b""
    source = _Source(track.format, header, stream.sample_rate, stream.layout)

    def task(start: int, end: int) -> Callable[[], tuple[Channels, int]]:
        data = reader.peek(start, end - start + search_bytes)
        return partial(_decode_part, source, data, start > 0, end - start if end < size_bytes else None, separate)

    source_samples = given = 0
    for channels, count in workers.ahead(task(start, end) for start, end in pairwise(offsets)):
        source_samples += count
        channels = channels[:, : round(source_samples * SAMPLE_RATE / source.rate) - given]
        given += channels.shape[1]
        yield channels
    track.reached_s = source_samples / source.rate


def _decode_part(
    source: _Source, data: bytes, cut_start: bool, end: int | None, separate: bool
) -> tuple[Channels, int]:
    """The audio from the first cut in `data` to a little past the first after `end`, and its length at its own rate."""
    try:
        first = _find_cut(source, data, 0) if cut_start else _Cut(0, 0, 0, 0, 0)
        last = _Cut(0, 0, len(data), 0, None) if end is None else _find_cut(source, data, end)
        converter, count = Converter(separate), 0
        pieces: list[Channels] = []
        for frame in _frames(
            source, (source.header if cut_start else b"") + data[first.lead_byte : last.tail_end_byte]
        ):
            count += frame.samples
            if frame.sample_rate != source.rate or frame.layout != source.layout:
                raise IrregularFileError
            if count * source.layout.nb_channels > _MAX_PART_SAMPLES:
                raise IrregularFileError
            pieces += converter.push(to_block(frame, frame.layout))
    except (av.FFmpegError, OSError) as error:
        raise IrregularFileError from error
    count -= first.lead_samples + last.tail_samples
    if count <= 0 or (first.sample is not None and last.sample is not None and count != last.sample - first.sample):
        raise IrregularFileError
    channels = np.concatenate([*pieces, *converter.flush()], axis=1)
    return channels[:, round(first.lead_samples * SAMPLE_RATE / source.rate) :], count


def _find_cut(source: _Source, data: bytes, offset: int) -> _Cut:
    """The first cut after `offset`. It depends only on the bytes there, so the parts on both sides find the same."""
    window, lead = data[offset : offset + _CUT_SEARCH_BYTES[source.format]], _LEAD_FRAMES[source.format]
    options = {"probesize": "32", "analyzeduration": "1", "fflags": "nofillin"}
    with av.open(io.BytesIO(source.header + window), "r", format=source.format, container_options=options) as container:
        # The first packet may be the end of a frame. The one after the tail shows that the tail is whole.
        packets = list(islice(container.demux(), 1, lead + 3))
        if len(packets) < lead + 2 or not all(packet.size and packet.duration for packet in packets):
            raise IrregularFileError
        per_tick = (packets[0].time_base or Fraction()) * source.rate
        *lead_samples, tail_samples = (round((packet.duration or 0) * per_tick) for packet in packets[:-1])
        frames = b"".join(map(bytes, packets[:-1]))
        sample = packets[lead].pts if source.format == "flac" else None
    if (start := window.find(frames)) < 0:
        raise IrregularFileError
    return _Cut(offset + start, sum(lead_samples), offset + start + len(frames), tail_samples, sample)


def _frames(source: _Source, data: bytes) -> Iterator[av.AudioFrame]:
    """Decode a whole file to long frames of interleaved floats."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "part")
        path.write_bytes(data)
        graph = av.filter.Graph()
        try:
            yield from _pull_all(graph, source, path)
        finally:
            # PyAV's graph and its filters refer to each other, and it has no `close`. Left to the garbage collector,
            # hundreds of graphs would keep their buffers and their open files.
            for filters in gc.get_referents(graph):
                if isinstance(filters, dict):
                    filters.clear()
            del graph


def _pull_all(graph: av.filter.Graph, source: _Source, path: Path) -> Iterator[av.AudioFrame]:
    graph.threads = 1
    limits = "codec_whitelist=flac,mp3float:max_streams=4"  # Cover pictures are not decoded.
    graph.link_nodes(
        graph.add("amovie", filename=str(path), format_name=source.format, format_opts=limits, dec_threads="1"),
        graph.add("asetnsamples", nb_out_samples=str(_PART_SAMPLES // 4 // source.layout.nb_channels), pad="0"),
        graph.add("aformat", sample_fmts="flt"),
        sink := graph.add("abuffersink"),
    ).configure()
    with suppress(av.EOFError):
        while isinstance(frame := sink.pull(), av.AudioFrame):
            yield frame
