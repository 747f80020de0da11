"""Where the application runs: on ports, in several processes, inside another program, or on Ray Serve."""
