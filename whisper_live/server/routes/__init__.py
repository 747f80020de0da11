"""The HTTP routes that transcribe nothing. Each module has a function `router(service)`."""
