"""Settings of the judge, and what it decides."""

from typing import Literal

from pydantic import BaseModel

from assayline.schemas.base import Conditional, Settings

Bucket = Literal["unanimous_compliant", "unanimous_noncompliant", "nonunanimous", "screened_compliant"]


class Endpoint(Settings):
    """An OpenAI-compatible chat endpoint."""

    model: str
    base_url: str = "https://api.openai.com/v1"
    api_key_env: str | None = None
    concurrency: int = 256


class JudgeConfig(Conditional):
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    passes: int = 5
    concurrency: int = 256


class JudgeVerdict(BaseModel):
    bucket: Bucket | None
    votes: list[str]
    agree: float | None
