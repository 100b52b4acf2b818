"""The tools as a model sees them. A class's docstring is its tool's description."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

EXCERPT = 400
PAGE = 6000
MAX_FLAGS = 3
"""Each flag is a bit about each document's text. With so few, one answer cannot hold even a letter of it."""
MAX_ROWS = 200
MAX_SQL = 10_000
_LARGEST = 2**62

Sql = Annotated[str, Field(min_length=1, max_length=MAX_SQL)]
Count = Annotated[int, Field(ge=1, le=50)]
Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,63}$")]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: object) -> object:
        """Many models send every optional argument, as null or as an empty string."""
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None and value != ""}


class Schema(Arguments):
    """Free. The corpus's columns, which of them are empty, and the budget that is left."""


class Aggregate(Arguments):
    """Free. One DuckDB SELECT on the table `meta`, which has a row a document and no text columns.

    To count by something in the text, put that condition in `selector` or in `flags`.
    """

    sql: Sql
    """For example: SELECT crawl, count(*), avg(long::INT) FROM meta GROUP BY 1. At most 200 rows come back."""
    selector: Sql | None = None
    """A condition on any column, text too. `meta` then holds only the documents that match."""
    flags: dict[Name, Sql] = Field({}, max_length=MAX_FLAGS)
    """True-or-false columns to add to `meta`, as name and condition: {"long": "length(text) > 9000"}."""


class DomainStats(Arguments):
    """Free. How often a condition holds on each host."""

    selector: Sql = "true"
    """A SQL condition on any column, text too."""
    order: Literal["hits", "rate", "documents"] = "hits"
    """What the hosts are ranked by."""
    min_documents: int = Field(1, ge=1, le=_LARGEST)
    """Leave out hosts with fewer documents."""
    limit: int = Field(25, ge=1, le=MAX_ROWS)
    """How many hosts to show."""


class CrawlStats(Arguments):
    """Free. How often a condition holds in each crawl."""

    selector: Sql = "true"
    """A SQL condition on any column, text too."""


class ProfileCorpus(Arguments):
    """Free without `text`. Where to look: top domains, hosts, URL patterns, languages, lengths, and what rose in
    which crawl, each with its count and a selector."""

    selector: Sql = "true"
    """Profile only the documents that meet this SQL condition. Counts are then among those."""
    text: bool = False
    """Also give repeated lines and templates. Each shows one document that has it, which costs 1 if it is new."""
    top: int = Field(5, ge=1, le=20)
    """How many rows of each kind."""


class RunDetector(Arguments):
    """Free. How many documents a selector matches, and their share of the corpus."""

    selector: Sql
    """A SQL condition on any column, text too."""


class SampleDocuments(Arguments):
    """1 a new document. Random documents, unread ones first: metadata and 400 characters, at the match if any."""

    selector: Sql = "true"
    """A SQL condition that the documents must meet."""
    n: Count = 10
    """How many documents."""


class SearchText(Arguments):
    """1 a new document. Documents whose text holds a pattern: metadata and 400 characters around it."""

    pattern: str = Field(min_length=1, max_length=1000)
    """What to find, in any letter case."""
    regex: bool = False
    """Whether the pattern is an RE2 regular expression."""
    selector: Sql = "true"
    """A SQL condition that the documents must also meet."""
    n: Count = 10
    """How many documents."""


class EvaluateDetector(Arguments):
    """1 a new document. A selector's prevalence and a uniform sample of its hits, to judge its precision."""

    selector: Sql
    """A SQL condition on any column, text too."""
    n: Count = 10
    """How many hits to show."""


class OneDocument(Arguments):
    id: str | None = None
    """The document's id."""
    row: int | None = Field(None, ge=0, le=_LARGEST)
    """Its row, in place of the id. Ids may repeat; rows do not."""

    @model_validator(mode="after")
    def _named(self) -> Self:
        if self.id is None and self.row is None:
            raise ValueError("give `id` or `row`")
        return self


class InspectDocument(OneDocument):
    """1 if the document is new. Its fields and up to 6,000 characters of its text."""

    offset: int = Field(0, ge=0)
    """The first character to show."""


class SentenceLid(OneDocument):
    """1 if the document is new. The language of each of its lines."""


class SaveFinding(Arguments):
    """Free, even when the budget is spent. Saves a finding; the same id again replaces it."""

    id: Name
    """A short name: lower-case letters, digits and underscores."""
    description: str = Field(min_length=1, max_length=4000)
    """What is wrong with these documents, and what you saw."""
    selector: Sql
    """A SQL condition that selects them. It will run on future documents, with no model."""
    assertion: Sql | None = None
    """What should hold of `prevalence` or `n_matched`, such as: prevalence <= 0.01."""
    example_ids: list[str] = Field([], max_length=50)
    """Ids of documents that you read and that show the defect."""
    expected_precision: float | None = Field(None, ge=0, le=1)
    """The share of the selector's hits that you expect to have the defect."""
    likely_false_positives: str | None = Field(None, max_length=2000)
    """Sound documents that the selector may also match."""

    @field_validator("description")
    @classmethod
    def _says_something(cls, description: str) -> str:
        if not description.strip():
            raise ValueError("say what is wrong with the documents")
        return description.strip()


TOOLS: dict[str, type[Arguments]] = {
    "schema": Schema,
    "aggregate": Aggregate,
    "domain_stats": DomainStats,
    "crawl_stats": CrawlStats,
    "profile": ProfileCorpus,
    "run_detector": RunDetector,
    "sample_documents": SampleDocuments,
    "search_text": SearchText,
    "evaluate_detector": EvaluateDetector,
    "inspect_document": InspectDocument,
    "sentence_lid": SentenceLid,
    "save_finding": SaveFinding,
}


def describe(tool: str) -> tuple[str, dict[str, Any]]:
    """A tool's description and the JSON Schema of its arguments."""
    schema = TOOLS[tool].model_json_schema()
    del schema["title"]
    for argument in schema["properties"].values():
        del argument["title"]
        # Some providers refuse `anyOf`. An optional argument is simply left out.
        if "anyOf" in argument:
            argument.update(argument.pop("anyOf")[0])
            del argument["default"]
        # llama.cpp unrolls a length limit into its grammar, and then rejects the grammar. We still check it.
        argument.pop("maxLength", None)
        if argument.get("maximum") == _LARGEST:
            del argument["maximum"]
        if argument.pop("patternProperties", None):
            argument["additionalProperties"] = {"type": "string"}
    return " ".join(schema.pop("description").split()), schema
