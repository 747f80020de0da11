"""Everything that holds a model: loading and sharing, the scheduler, admission, and the messages that reach them."""
