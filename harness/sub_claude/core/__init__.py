"""Job states, scheduling, routing and quota: plain data in, decisions out, no I/O."""
