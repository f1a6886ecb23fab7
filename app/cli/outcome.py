"""What `run`, `start` and `result` share: a run's input, and how its end is reported."""

from pathlib import Path

import click

from callboard.cli.progress import show_failure
from callboard.cli.values import print_json, write_result
from callboard.client.results import Outcome
from callboard.spec.values import codec

input_option = click.option(
    "-i", "--input", "written_input", metavar="JSON", help="The run's input: JSON, or @FILE in JSON or YAML."
)
output_option = click.option(
    "-o", "--output", type=Path, metavar="FILE", help="Write the result here, as JSON or YAML by its ending."
)


def report(ended: Outcome, output: Path | None = None) -> None:
    if (failure := ended.failure) is not None:
        show_failure(failure)
        detail = {"code": failure.code} if failure.code else codec.decode(failure.detail)
        error = {"error_type": failure.error_type, "error_message": failure.message}
        print_json(error if detail is None else error | {"error_detail": detail})
        raise click.exceptions.Exit(1)
    if output is None:
        print_json(ended.value(codec.decode_to_pass_on))
    else:
        write_result(ended.value(codec.decode_to_pass_on), output)
