"""`audit`: a model reads a corpus once and leaves findings."""

import time
from pathlib import Path
from typing import Annotated

import typer

from assayline.console.commands.options import AsJson, ConfigFile, FromDir

app = typer.Typer()
audit = typer.Typer(help="Let a model explore a corpus and leave findings.", no_args_is_help=True)
app.add_typer(audit, name="audit")

CorpusArgument = Annotated[list[str], typer.Argument(metavar="CORPUS...", help="Files, folders, globs or s3://.")]
CorpusOption = Annotated[
    list[str], typer.Option("--corpus", metavar="CORPUS", help="The corpus that was audited; may be repeated.")
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where to write. An audit that is there goes on.")]
Plan = Annotated[Path | None, typer.Option(metavar="FILE", help="Models, arms, budgets and limits, as YAML.")]
Budget = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="How many distinct documents may be read. [default: 300]")
]


@audit.command()
def run(
    corpus: CorpusArgument,
    out: Out,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model. [default: the plan's, or the judge's]")
    ] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="Its OpenAI-compatible address.")] = None,
    api_key_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The environment variable that holds its key.")
    ] = None,
    arm: Annotated[str, typer.Option(metavar="NAME", help="`agent`, or a baseline that is handed a sample.")] = "agent",
    budget: Budget = None,
    turns: Annotated[int | None, typer.Option(min=1, metavar="N", help="The most replies. [default: 250]")] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Decides which documents samples hold. [default: 0]")
    ] = None,
    plan: Plan = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Audit a corpus with a model that supports tool calls."""
    from assayline.agents.auditor import runs
    from assayline.console.views import audit as audit_views
    from assayline.console.views import terminal as output
    from assayline.schemas.config.audit import load_plan
    from assayline.schemas.config.pipeline import load_config

    pipeline, settings = load_config(config), load_plan(plan, turns=turns, seed=seed)
    endpoint = runs.models_of(settings, pipeline, model=model, base_url=base_url, api_key_env=api_key_env)[0]
    job = runs.Job(out, runs.arm_named(arm, settings), endpoint, budget or settings.budgets[0], settings.seed)
    with audit_views.watching() as show:
        summary = runs.audit(corpus, pipeline, settings, job, show)
    if as_json:
        output.print_json(summary.model_dump())
    else:
        audit_views.show_run(out, summary)


@audit.command()
def serve(
    corpus: CorpusArgument,
    out: Out,
    model: Annotated[str, typer.Option(metavar="NAME", help="What to call your agent's model in reports.")] = "mcp",
    budget: Budget = None,
    plan: Plan = None,
    config: ConfigFile = None,
) -> None:
    """Offer the same tools to your own agent, over MCP on standard input and output."""
    from assayline.schemas.config.audit import load_plan
    from assayline.schemas.config.pipeline import load_config
    from assayline.schemas.extras import require

    require("mcp")
    from assayline.agents.auditor import mcp as server

    settings = load_plan(plan)
    server.serve(corpus, load_config(config), settings, out, model, budget or settings.budgets[0])


@audit.command()
def grid(corpus: CorpusArgument, out: Out, plan: Plan = None, config: ConfigFile = None) -> None:
    """Run every arm, model and budget of a plan, each in a folder of its own."""
    from assayline.agents.auditor import runs
    from assayline.console.views import audit as audit_views
    from assayline.schemas.config.audit import load_plan
    from assayline.schemas.config.pipeline import load_config

    pipeline, settings = load_config(config), load_plan(plan)
    jobs = runs.grid_of(settings, runs.models_of(settings, pipeline), out)
    with audit_views.watching() as show:
        audit_views.show_grid(len(jobs), runs.run_grid(corpus, pipeline, settings, jobs, show))


@audit.command()
def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Folders of runs, or of a grid.")],
    corpus: CorpusOption,
    threshold: Annotated[
        float,
        typer.Option(min=0.01, max=1, metavar="SHARE", help="The Jaccard at which two findings are one phenomenon."),
    ] = 0.5,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write a finding for each phenomenon, with its discovery rate, for a ledger."),
    ] = None,
    validated: Annotated[
        bool, typer.Option("--validated", help="Count what a ledger's labels validate. --from implies it.")
    ] = False,
    from_dir: FromDir = None,
    plan: Plan = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Show which findings come back across runs, who proposed them first, and the cost."""
    from assayline.agents.auditor.evaluation.compare import LabelSource
    from assayline.agents.auditor.evaluation.compare import compare as compare_runs
    from assayline.console.views import audit as audit_views
    from assayline.console.views import terminal as output
    from assayline.schemas.config.audit import load_plan
    from assayline.schemas.config.pipeline import load_config

    pipeline, settings, ledger = load_config(config), load_plan(plan), None
    if validated or from_dir:
        from assayline.console.actions.results import open_results
        from assayline.ledger.report.build import report as ledger_report

        with open_results(config, from_dir, reread=True) as results:
            ledger = LabelSource(ledger_report(results.cells(), results.config, time.time()), results.config)
    report = compare_runs(folders, corpus, pipeline, settings, threshold, ledger=ledger, out=out)
    if as_json:
        output.print_json(report)
    else:
        audit_views.show_comparison(report, out)


@audit.command()
def plant(
    corpus: CorpusArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write corpus.jsonl.")],
    answers: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The answer file. [default: DIR/answers.yaml]")
    ] = None,
    kind: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help="machine_translation, keyword_stuffing, wrong_language or template_farm. [default: all]",
        ),
    ] = None,
    each: Annotated[
        int | None,
        typer.Option(
            "-n", min=1, max=2000, metavar="N", help="Plants of each kind. [default: 2% of the corpus, 10 to 200]"
        ),
    ] = None,
    passages: Annotated[
        str | None, typer.Option(metavar="FILE", help="Your own machine-translated passages to plant.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Gives the same plants again. [default: random]")
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Write a copy of a corpus with known defects, and an answer file."""
    from assayline.agents.auditor.evaluation import planting
    from assayline.console.views.terminal import say
    from assayline.schemas.config.pipeline import load_config

    copy, answers = out / "corpus.jsonl", answers or out / "answers.yaml"
    own = planting.read_passages(passages) if passages else []
    key = planting.plant(corpus, load_config(config), copy, answers, kind or (), each, seed, own)
    say(f"Planted {len(key.plants):,} defects in {copy}. Keep {answers} away from the auditor.")


@audit.command()
def controls(
    findings: Annotated[
        list[Path], typer.Argument(metavar="FINDINGS...", help="A run's folder, or finding files and folders.")
    ],
    corpus: CorpusOption,
    answers: Annotated[Path, typer.Option(metavar="FILE", help="The answer file of `audit plant`.")],
    check: Annotated[bool, typer.Option("--check", help="Exit with 1 if recall beyond chance is under 0.8.")] = False,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Measure the findings' recall on the plants, and their hit rate on the other documents."""
    from assayline.agents.auditor.evaluation.controls import controls as measure
    from assayline.console.views import audit as audit_views
    from assayline.console.views import terminal as output
    from assayline.schemas.config.pipeline import load_config

    report = measure(findings, corpus, answers, load_config(config))
    (output.print_json if as_json else audit_views.show_controls)(report)
    raise typer.Exit(int(check and not report["goal_met"]))
