"""Running a bundle on this machine's devices."""
