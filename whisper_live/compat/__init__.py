"""WhisperLive's classes, scripts and flags. Its wire protocol is the native one, in `protocols`."""
