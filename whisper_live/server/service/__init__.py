"""What all connections of one front end share: admission, the engines, and the running sessions."""
