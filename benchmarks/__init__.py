"""Speed, measured side by side with PyTorch. `python -m benchmarks --help` lists the parts."""
