"""The faster-whisper backend: CTranslate2, which generates whole sequences."""
