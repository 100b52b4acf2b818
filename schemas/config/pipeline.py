"""The configuration file."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import orjson
from pydantic import Field, JsonValue, ValidationInfo, field_validator, model_validator

from assayline.schemas.config.answer import AnswerConfig
from assayline.schemas.config.base import Conditional, Location, Settings, not_left_empty
from assayline.schemas.config.finding import FindingSource
from assayline.schemas.config.gates import CoverageConfig, DifficultyConfig, TargetModel, ValidityConfig
from assayline.schemas.config.hygiene import HygieneConfig
from assayline.schemas.config.judge import JudgeConfig
from assayline.schemas.config.ledger import LedgerConfig
from assayline.schemas.config.servers import KafkaConfig
from assayline.schemas.config.text_gates import ContaminationConfig, NoveltyConfig
from assayline.schemas.config.yaml_files import load_yaml
from assayline.schemas.formats import FieldName, FieldSource, Format

DEFAULT_PATH = Path("assayline.yaml")
DECIDING = ("format", "fields", "suite", "gates", "judge")


class CustomGateConfig(Conditional):
    """A gate of your own."""

    operational = frozenset({"timeout"})

    name: str = Field(pattern=r"^[a-z][a-z0-9_]*$")
    """The gate's name in verdicts and in the ledger."""
    use: str
    """The gate's class, as `module:Class`."""
    options: dict[str, Any] = {}
    """Keyword arguments for the class."""
    timeout: float = Field(120, gt=0, le=86400)
    """Seconds that `check` may take on one record before it is stopped and tried again."""


class GatesConfig(Settings):
    """The checks on each record. A gate runs only if it is named."""

    hygiene: HygieneConfig | None = None
    """Rejects failed generations, broken conversations and secrets."""
    validity: ValidityConfig | None = None
    """Runs a task's solution on its tests."""
    answer: AnswerConfig | None = None
    """Checks a response's final answer against the record's `answer`."""
    novelty: NoveltyConfig | None = None
    """Rejects a record that is too like one in its suite."""
    contamination: ContaminationConfig | None = None
    """Rejects a record that quotes a benchmark."""
    difficulty: DifficultyConfig | None = None
    """Rejects a task that is too easy or too hard."""
    coverage: CoverageConfig | None = None
    """Checks the behaviours in a task's transcripts."""
    custom: tuple[CustomGateConfig, ...] = ()
    """Your own gates."""

    @field_validator("*", mode="before")
    @classmethod
    def _named(cls, settings: object, info: ValidationInfo) -> object:
        return settings if info.field_name == "custom" else not_left_empty(settings, info)

    @property
    def compare_with_suite(self) -> bool:
        return bool(self.novelty or (self.coverage and self.coverage.forbid_duplicate_behaviour_signature))

    @classmethod
    def stages(cls) -> set[str]:
        """What our own reason codes may start with."""
        return {*cls.model_fields, "input", "judge", "finding", "person"} - {"custom"}

    @field_validator("custom")
    @classmethod
    def _names_are_free(cls, gates: tuple[CustomGateConfig, ...]) -> tuple[CustomGateConfig, ...]:
        taken = {*cls.stages(), "custom"}
        for gate in gates:
            if gate.name in taken:
                raise ValueError(f"the name {gate.name!r} is taken")
            taken.add(gate.name)
        return gates


class Config(Settings):
    """One pipeline."""

    name: str = Field("assayline", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")
    """The pipeline's name, which starts the names of its topics and Redis keys."""
    format: Format = "native"
    """The shape of the records."""
    fields: dict[FieldName, FieldSource] = {}
    """Our field: its path in your records, or a list of paths to join. `crawl` may be SQL. Wins over `format`."""
    suite: tuple[Location, ...] = ()
    """Files of tasks that the suites already hold."""
    gates: GatesConfig = Field(default_factory=GatesConfig)
    """The checks on each record."""
    on_fail: Literal["quarantine"] = "quarantine"
    """What happens to a record that fails a gate."""
    quarantine_dir: Location | None = None
    """A local or `s3://` folder that also gets quarantined records. May hold `{run_id}`."""
    judge: JudgeConfig | None = None
    """The judges that vote on records that pass the gates."""
    findings: tuple[FindingSource, ...] = ()
    """Findings, inline or as paths of YAML files and folders."""
    columns: dict[str, str] = {}
    """More columns for selectors: a name and its SQL expression."""
    ledger: LedgerConfig = Field(default_factory=LedgerConfig)
    """What the ledger counts and samples."""
    webhook_env: str | None = None
    """The environment variable that holds a URL to which each incident is posted."""
    kafka: KafkaConfig = Field(default_factory=KafkaConfig)
    """The pipeline's topics and brokers."""

    _named = field_validator("judge", mode="before")(not_left_empty)

    @field_validator("suite", "findings", mode="before")
    @classmethod
    def _one_or_none_is_a_list(cls, given: object) -> object:
        return () if given is None else (given,) if isinstance(given, str) else given

    @field_validator("fields", "gates", "columns", "ledger", "kafka", mode="before")
    @classmethod
    def _nothing_is_empty(cls, given: object) -> object:
        return {} if given is None else given

    @model_validator(mode="after")
    def _has_one_cap(self) -> Self:
        if self.judge and self.target_model and self.target_model.max_cost is not None:
            raise ValueError("one cap covers the judge and the target model; move max_cost from target_model to judge")
        return self

    @property
    def target_model(self) -> TargetModel | None:
        return self.gates.difficulty.target_model if self.gates.difficulty else None

    @property
    def max_cost(self) -> float | None:
        """The cap on all that the pipeline spends."""
        payer = self.judge or self.target_model
        return payer.max_cost if payer else None

    def conditions(self) -> dict[str, str]:
        """The `when` of each gate that has one, and of the judge."""
        stages = {**dict(self.gates), **{gate.name: gate for gate in self.gates.custom}, "judge": self.judge}
        return {name: stage.when for name, stage in stages.items() if isinstance(stage, Conditional) and stage.when}

    def deciding_settings(
        self, files: Callable[[Sequence[str]], JsonValue], path: Callable[[str], str]
    ) -> dict[str, JsonValue]:
        """The settings that decide verdicts, without those left at their default.

        `files` says what stands for a list of data files, and `path` for any other path.
        """

        def kept(dumped: Any, value: object) -> Any:
            if isinstance(value, Settings):
                return {
                    name: files(given) if name in ("suite", "benchmarks") else kept(dumped[name], given)
                    for name, given in value
                    if name in dumped
                    and name not in value.operational
                    and given != type(value).model_fields[name].get_default(call_default_factory=True)
                }
            if isinstance(value, tuple | list):
                return [kept(item, inner) for item, inner in zip(dumped, value, strict=True)]
            return path(value) if isinstance(value, str) else dumped

        return dict(kept(self.model_dump(mode="json", include=set(DECIDING)), self))

    def version_1_hash(self) -> str:
        """Only for run folders whose rules have no version: it knows files by name. See `agents.deciding`."""
        settings = self.deciding_settings(lambda locations: [Path(location).name for location in locations], str)
        return hashlib.sha256(orjson.dumps(settings, option=orjson.OPT_SORT_KEYS)).hexdigest()[:12]


def config_path(given: Path | None) -> Path | None:
    return given or (DEFAULT_PATH if DEFAULT_PATH.exists() else None)


def load_config(given: Path | None) -> Config:
    """The file that is given, or `assayline.yaml` if it is there, or else no gates at all."""
    path = config_path(given)
    return load_yaml(path, Config) if path else Config()
