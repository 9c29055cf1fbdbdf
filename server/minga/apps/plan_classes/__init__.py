"""Plan classes: what a version needs of a host, and how much of the host it uses."""
