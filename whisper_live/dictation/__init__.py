"""Dictation: speech to text at the cursor. `whisper-live dictate` joins these parts."""
