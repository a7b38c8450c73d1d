"""Everything on one machine: finding the programs, and running servers and workers as child processes."""
