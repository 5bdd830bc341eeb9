"""The paper's experiments: runs, sweeps over them, and the top-5 study."""
