"""Commands that set a pipeline up and move records: init, run, worker and publish."""

from pathlib import Path
from typing import Annotated

import typer

from assayline.console.commands.options import AsJson, ConfigFile, Inputs, Processes

app = typer.Typer()


@app.command()
def init(
    inputs: Inputs,
    config_file: ConfigFile = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the configuration if it exists.")] = False,
) -> None:
    """Write a commented configuration that fits the records of a file."""
    import shlex

    from assayline.console.actions.init import write_starter
    from assayline.console.views.terminal import say
    from assayline.schemas.config.pipeline import DEFAULT_PATH

    path = config_file or DEFAULT_PATH
    starter = write_starter(inputs, path, force)
    say(f"Wrote {path} from {starter.records:,} records.", style="bold")
    if starter.unreadable:
        say(f"  Unreadable rows: {starter.unreadable:,} (`run` quarantines each, and says why)")
    say(f"  Format: {starter.layout.format}")
    if fields := starter.layout.fields:
        say(f"  Fields: {', '.join(f'{field} from {source}' for field, source in fields.items())}")
    say(f"  Gates: {', '.join(starter.gates)}")
    named = ["-c", str(path)] if config_file else []
    say(f"Look it over, then: {shlex.join(['assayline', 'run', *inputs, *named, '--out', 'results'])}")


@app.command()
def run(
    inputs: Inputs,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the three routes and the ledger go. With --estimate, a preview."),
    ] = None,
    config_file: ConfigFile = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after the first N records.")] = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Only print the calls, tokens and cost that it would take.")
    ] = False,
    processes: Processes = None,
    as_json: AsJson = False,
) -> None:
    """Run the pipeline on files, with no servers. The same command again resumes."""
    from assayline.agents.run import Run
    from assayline.console.commands.process import until_stopped
    from assayline.console.views import rejects
    from assayline.console.views import terminal as output
    from assayline.schemas.config.pipeline import config_path, load_config
    from assayline.schemas.errors import UserError

    config, path = load_config(config_file), config_path(config_file)
    if estimate:
        from assayline.console.actions.estimate import estimate_run
        from assayline.console.views.estimate import print_estimate

        with output.progress("Reading") as show:
            estimated = estimate_run(config, inputs, out, limit, show)
        print_estimate(estimated, as_json)
        return
    if out is None:
        raise UserError("name a folder for the results with --out DIR, or ask for --estimate")
    if path is None:
        output.note("There is no assayline.yaml, so no gate runs. `assayline init FILE` writes one.")
    job = Run(config, path, inputs, out, limit, processes)
    with output.progress("Validating") as show:
        until_stopped(job.run(show))
    rejects.print_run(job, out, as_json)


@app.command()
def worker(
    config_file: ConfigFile = None,
    skip_expired: Annotated[
        bool, typer.Option("--skip-expired", help="Go on past input that expired before it was read.")
    ] = False,
) -> None:
    """Create missing topics and run the agents. Start more to scale."""
    import logging
    import sys

    from assayline.agents.worker import work
    from assayline.console.commands import logs
    from assayline.console.commands.process import until_stopped
    from assayline.schemas.config.pipeline import config_path, load_config

    logs.set_up(logging.INFO, as_json=not sys.stderr.isatty())
    until_stopped(work(load_config(config_file), config_path(config_file), skip_expired), stopped_status=0)


@app.command()
def publish(
    inputs: Inputs,
    config_file: ConfigFile = None,
    complete: Annotated[bool, typer.Option("--complete", help="The crawls in these files are now whole.")] = False,
    again: Annotated[bool, typer.Option("--again", help="Send these records even if they were sent before.")] = False,
    as_json: AsJson = False,
) -> None:
    """Send files to the candidates topic. Records that were sent before, from any file, are left out."""
    from assayline.console.actions.publish import publish_files
    from assayline.console.commands.process import until_stopped
    from assayline.console.views import terminal as output
    from assayline.schemas.config.pipeline import load_config

    config = load_config(config_file)
    with output.progress("Publishing") as show:
        done = until_stopped(publish_files(config, inputs, again, complete, show))
    if as_json:
        counts = {"published": done.sent, "already_published": done.earlier, "crawls": done.crawls}
        output.print_json(counts | {"unfinished": done.unfinished})
    else:
        earlier = f"; {done.earlier:,} had been published before" if done.earlier else ""
        output.say(f"Published {output.counted(done.sent)} to {config.name}.candidates{earlier}.")
