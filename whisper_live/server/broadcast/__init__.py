"""One speaker's captions for any number of viewers."""
