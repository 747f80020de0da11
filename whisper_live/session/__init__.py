"""The session: what to keep, what to decode next and what is final."""
