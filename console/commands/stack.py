"""The local stack."""

from typing import Annotated

import typer

from assayline.schemas.errors import UserError

app = typer.Typer(name="stack", help="Local Kafka and Redis, with no Docker and no root.", no_args_is_help=True)


@app.command()
def up() -> None:
    """Start Kafka and Redis on loopback. Commands use them unless ASSAYLINE_KAFKA and ASSAYLINE_REDIS are set."""
    from assayline.infra.stack import Stack

    stack = Stack()
    stack.up()
    print(f"Kafka is at {stack.kafka} and Redis at {stack.redis}. Their data is in {stack.folder}.")


@app.command()
def down(
    erase: Annotated[bool, typer.Option("--erase", help="Also delete every topic and key.")] = False,
) -> None:
    """Stop them. Their data stays."""
    from assayline.infra.stack import Stack

    Stack().down(erase)
    print("The local stack is stopped" + (", and its data erased." if erase else "."))


@app.command()
def env() -> None:
    """Print NAME=value lines with their addresses."""
    from assayline.infra.stack import Stack

    stack = Stack()
    if not stack.is_up():
        raise UserError("the local stack is not running; start it with `assayline stack up`")
    print(stack.environment(), end="")
