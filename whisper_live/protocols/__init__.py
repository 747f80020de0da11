"""Wire protocols: messages to options, and events to messages."""
