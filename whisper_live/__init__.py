"""Streaming speech-to-text for Whisper models. docs/api.md lists the public names."""
