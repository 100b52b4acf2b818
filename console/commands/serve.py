"""The dashboard, and the demo that ends on it."""

from pathlib import Path
from typing import Annotated

import typer

from assayline.console.commands.options import ConfigFile, FromDir

app = typer.Typer()
_PORT = 8765
_TOPICS_SECONDS = 15


@app.command()
def serve(
    config_file: ConfigFile = None,
    from_dir: FromDir = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="0 takes any free port.")] = _PORT,
    host: Annotated[
        str,
        typer.Option(metavar="ADDRESS", help="Whoever can reach it can read any record in full, accepted ones too."),
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Answer only to this name, localhost and the address. May be repeated."),
    ] = None,
) -> None:
    """Serve the read-only dashboard, /api/ledger, /metrics and /healthz."""
    import sys
    from contextlib import suppress

    from assayline.console import listening
    from assayline.console.actions.results import open_results
    from assayline.console.commands import logs
    from assayline.console.commands.process import until_stopped
    from assayline.console.dashboard import server
    from assayline.console.views import ledger_text
    from assayline.console.views import terminal as output
    from assayline.schemas.errors import Unavailable

    logs.set_up(as_json=not sys.stderr.isatty())
    with listening.listen(host, port) as listener:
        if not from_dir:
            with suppress(Unavailable):  # The dashboard says so, and keeps trying.
                until_stopped(_wait_for_topics(config_file), stopped_status=0)
        with open_results(config_file, from_dir, reread=True, connect=False) as results:
            ready = f"The dashboard is at {listening.url_of(listener)}"
            flags = ledger_text.flags(config_file, from_dir)
            serving = server.serve(results, listener, allow_host or (), lambda: output.say(ready), flags)
            until_stopped(serving, stopped_status=0)


async def _wait_for_topics(config_file: Path | None) -> None:
    """A worker that was started at the same moment may not have created the pipeline yet."""
    import asyncio
    import time

    from assayline.console.views import terminal as output
    from assayline.schemas.config.pipeline import load_config
    from assayline.streams.kafka.store import KafkaStore

    store, deadline = KafkaStore(load_config(config_file)), time.monotonic() + _TOPICS_SECONDS
    if "state" in await store.topics.missing():
        output.note(f"Kafka has no pipeline named {store.name}. Waiting {_TOPICS_SECONDS} s for a worker to create it.")
        while await store.topics.missing() and time.monotonic() < deadline:
            await asyncio.sleep(0.3)


@app.command()
def demo(
    then_exit: Annotated[
        bool, typer.Option("--exit", help="Go at full speed, print the ledger and stop when all is decided.")
    ] = False,
    write: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Only write the sample and its assayline.yaml, for `assayline run`."),
    ] = None,
    crawls: Annotated[int, typer.Option(min=1, max=500, metavar="N", help="Crawls of 200 records.")] = 96,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="P", help=f"The dashboard's. [default: {_PORT}, or any if it is taken]"),
    ] = None,
) -> None:
    """Stream generated sample data through Kafka, Redis and a worker, and show it on the dashboard."""
    from assayline.console.demo import live as demo

    if write:
        demo.write_sample(write, crawls)
    else:
        demo.run(crawls, [_PORT, 0] if port is None else [port], then_exit)
