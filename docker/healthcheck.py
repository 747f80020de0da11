"""Exit with 0 if the server in this container is ready. It reads the server's environment variables, not its flags."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

port = int(os.environ.get("WHISPER_LIVE_PORT") or 9090)
if os.environ.get("WHISPER_LIVE_SSL_CERTFILE"):
    # The certificate is for the public name, not for loopback.
    connection = HTTPSConnection("127.0.0.1", port, context=ssl._create_unverified_context())
else:
    connection = HTTPConnection("127.0.0.1", port)
try:
    connection.request("GET", "/ready")
    sys.exit(connection.getresponse().status != 200)
except (OSError, HTTPException) as error:
    sys.exit(f"No answer on port {port}: {error}")
