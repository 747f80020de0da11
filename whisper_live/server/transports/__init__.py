"""What carries a protocol's messages: a WebSocket, an HTTP upload, or Wyoming's TCP."""
