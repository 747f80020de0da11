"""Write subtitles beside a video, with no server.

python examples/subtitle_video.py talk.mp4
"""

import argparse
from pathlib import Path

import whisper_live

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("video", type=Path)
parser.add_argument("--model", default="base")
arguments = parser.parse_args()

transcript = whisper_live.transcribe(arguments.video, model=arguments.model)
subtitles = arguments.video.with_suffix(f".{transcript.language or 'und'}.srt")
transcript.save(subtitles)
print(f"Wrote {subtitles}")
