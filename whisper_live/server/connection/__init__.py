"""The life of one connection, written once for every protocol and transport."""
