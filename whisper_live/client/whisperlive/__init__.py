"""WhisperLive's four client classes, with its names, order and defaults, over Transcriber."""
