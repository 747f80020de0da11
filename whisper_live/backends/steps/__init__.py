"""One loop that admits, steps and retires rows, for every backend that can run the model a step at a time."""
