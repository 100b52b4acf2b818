"""One audit by a model that we call, and a grid of them."""

import asyncio
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import orjson
from pydantic import ValidationError

from assayline.agents.auditor import prompt
from assayline.agents.auditor.arms import sample_of, tools_of
from assayline.agents.auditor.corpus.access import Corpus, open_corpus
from assayline.agents.auditor.journal import Journal
from assayline.agents.auditor.loop import OUT_OF_TURNS, drive
from assayline.agents.auditor.tools import Tools
from assayline.schemas.config.audit import ARMS, Arm, AuditPlan, RunSetup, RunSummary
from assayline.schemas.config.judge import Endpoint
from assayline.schemas.config.pipeline import Config
from assayline.schemas.errors import UserError
from assayline.schemas.names import name_key

Show = Callable[[RunSummary], None]


@dataclass(frozen=True, slots=True)
class Job:
    folder: Path
    arm: Arm
    endpoint: Endpoint
    budget: int
    seed: int


def models_of(plan: AuditPlan, config: Config, **options: str | None) -> Sequence[Endpoint]:
    """The plan's models, else the judge's. Options of the command line change the one that they name."""
    models = plan.models
    if not models and config.judge and config.judge.model:
        # The judge's extra request fields shape a vote, and would get in the way of tool calls.
        shared = config.judge.model_dump(include=set(Endpoint.model_fields) - {"extra_body"}, exclude_none=True)
        models = (Endpoint(**shared),)
    given = {name: value for name, value in options.items() if value is not None}
    if not models and "model" not in given:
        raise UserError("no model is named: give --model, `models` in the plan, or a judge in the configuration")
    if not given:
        return models
    wanted = name_key(given.get("model", ""))
    named = [endpoint for endpoint in models if name_key(endpoint.model) == wanted] or models
    base = named[0].model_dump() if named else {}
    if given.get("base_url", base.get("base_url")) != base.get("base_url"):
        base = {"model": base.get("model")}  # A key is for the address that it was configured with.
    if wanted and wanted != name_key(base.get("model") or ""):
        base.pop("price", None)
    try:
        return [Endpoint.model_validate(base | given)]
    except ValidationError as error:
        problem = error.errors()[0]
        option = "".join(map(str, problem["loc"])).replace("_", "-")
        raise UserError(f"--{option}: {problem['msg'].removeprefix('Value error, ')}") from None


def arm_named(name: str, plan: AuditPlan) -> Arm:
    arms = {name: Arm.model_validate(arm) for name, arm in ARMS.items()} | {arm.name: arm for arm in plan.arms}
    if name not in arms:
        raise UserError(f"no arm is named {name!r}; there are {', '.join(arms)}")
    return arms[name]


def audit(inputs: Sequence[str], config: Config, plan: AuditPlan, job: Job, show: Show) -> RunSummary:
    with open_corpus(inputs, config, plan) as corpus:
        return _run(corpus, job, sample_of(job.arm, corpus, job.budget, job.seed), plan.turns, show)


def _run(corpus: Corpus, job: Job, sample: Sequence[int], turns: int, show: Show) -> RunSummary:
    setup = RunSetup(
        corpus=corpus.fingerprint,
        arm=job.arm,
        model=job.endpoint.model,
        driver="loop",
        budget=job.budget,
        seed=job.seed,
        text_one_in=corpus.text_one_in,
    )
    with Journal(job.folder, setup) as journal:
        summary = journal.history.summary
        if summary.status != "finished" or (summary.reason == OUT_OF_TURNS and summary.turns < turns):
            tools, opening = Tools(corpus, journal, tools_of(job.arm)), prompt.BEGIN.format(turns=turns)
            if sample:
                lines = "\n".join(orjson.dumps(excerpt, default=str).decode() for excerpt in tools.hand(sample))
                opening = f"{prompt.HANDED.format(documents=lines)}\n\n{opening}"
            asyncio.run(drive(tools, job.endpoint, turns, opening, show))
        return summary


def grid_of(plan: AuditPlan, models: Sequence[Endpoint], out: Path) -> list[Job]:
    jobs = []
    for repeat in range(plan.repeats):
        cells = list(product(plan.arms, models, dict.fromkeys(plan.budgets)))
        # Credit goes to whoever is first, so no arm may always be.
        random.Random(plan.seed + repeat).shuffle(cells)
        for arm, endpoint, budget in cells:
            model = re.sub(r"[^\w.]+", "_", endpoint.model)[-80:]
            jobs.append(
                Job(out / f"{arm.name}-{model}-{budget}-{repeat + 1}", arm, endpoint, budget, plan.seed + repeat)
            )
    names = {name_key(endpoint.model) for endpoint in models}
    if len(names) < len(models) or len({job.folder for job in jobs}) < len(jobs):
        raise UserError("two of the plan's models have the same name")
    return jobs


def run_grid(
    inputs: Sequence[str], config: Config, plan: AuditPlan, jobs: Sequence[Job], show: Show
) -> Iterator[tuple[Job, RunSummary | UserError]]:
    """One run's failure does not stop the others. Finished runs are kept, so a second call resumes."""
    with open_corpus(inputs, config, plan) as corpus:
        # Every sample is drawn first: an arm that does not fit the corpus is refused before anything is paid.
        draws = dict.fromkeys((job.arm, job.seed) for job in jobs)
        samples = {(arm, seed): sample_of(arm, corpus, max(plan.budgets), seed) for arm, seed in draws}
        for job in jobs:
            try:
                yield job, _run(corpus, job, samples[job.arm, job.seed][: job.budget], plan.turns, show)
            except UserError as error:
                yield job, error
