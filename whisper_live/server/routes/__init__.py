"""Each module joins one protocol to the service, with a function `router(service)`."""
