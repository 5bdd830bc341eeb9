"""`cmlreid export`."""

import argparse
from pathlib import Path

from cmlreid_jax.cli.run_arguments import add_run_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, precision=False)
    parser.add_argument(
        "--format",
        required=True,
        choices=("onnx", "stablehlo", "safetensors"),
        help="onnx needs the extra [onnx]; safetensors is for PyTorch's transformers",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="F", help="the file to write")


def run(arguments: argparse.Namespace) -> None:
    from cmlreid_jax.serving.export import export

    exported = export(arguments.run, arguments.format, arguments.out, task=arguments.task)
    contract = exported.description["input"]
    print(
        f"Wrote {arguments.out}, with fingerprint {exported.description['fingerprint']}.\n"
        f"Its unit embeddings lie within {exported.distance:.1e} of the float32 encoder's.\n"
        f"Give it RGB photos resized to height {contract['height']} and width "
        f"{contract['width']} with Pillow's bicubic filter; docs/serving.md has the lines."
    )
