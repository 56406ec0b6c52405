import argparse

from raydqn.base.files import output_path
from raydqn.base.progress import doing
from raydqn.cli.flags import add_trust_flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy", metavar="POLICY", help="a run folder, a checkpoint or builtin:NAME"
    )
    parser.add_argument(
        "--out", default="policy.onnx", metavar="FILE.onnx", help="the file to write [policy.onnx]"
    )
    parser.add_argument("--force", action="store_true", help="replace that file")
    add_trust_flag(parser)


def run(args: argparse.Namespace) -> None:
    path = output_path(args.out, args.force)
    from raydqn.tools.export import export

    with doing("exporting"):
        forms, outputs = export(args.policy, path, args.trust_code)
    inputs = ", ".join(f"{name} {form}" for name, form in forms.items())
    print(f"Wrote {path}. It takes {inputs}, and gives {', '.join(outputs)}.")
