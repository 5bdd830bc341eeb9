"""The train state, the one sharded step and the one loop."""
