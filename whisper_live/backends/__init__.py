"""The runtimes that compute Whisper."""
