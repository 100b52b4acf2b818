"""Settings of the gate that finds failed generations and broken conversations."""

from typing import Self

from pydantic import field_validator, model_validator

from assayline.schemas.config.base import Conditional


class HygieneConfig(Conditional):
    """Rejects failed generations and broken conversations. `hygiene: {}` turns on all but `language` and `pii`."""

    empty: bool = True
    """Rejects a null or blank response, request or document."""
    truncated: bool = True
    """Rejects a response that ran into the token limit, or ends inside a code fence or its reasoning."""
    repetition: bool = True
    """Rejects a response that is stuck in a loop."""
    template_token: bool = True
    """Rejects a chat template's control token, such as `<|im_end|>`, that leaked into a turn."""
    echo: bool = True
    """Rejects a response that only repeats the request."""
    secret: bool = True
    """Rejects an API key, an access token or a private key, anywhere in the example."""
    same_pair: bool = True
    """Rejects a preference pair whose sides are the same."""
    turns: bool = True
    """Rejects a conversation whose turns are out of order."""
    tool_call: bool = True
    """Rejects a call of a tool that was not offered, or with arguments that do not fit its schema."""
    require_response: bool = False
    """A request with no response field at all is `empty` too. A null or blank response always is."""
    language: tuple[str, ...] = ()
    """The languages that responses and documents may be in, as codes such as `en`."""
    pii: bool = False
    """Rejects an email address, or a phone, payment card, bank account or US social security number."""

    @field_validator("language", mode="before")
    @classmethod
    def _as_codes(cls, given: object) -> object:
        codes = (given,) if isinstance(given, str | bool) else given
        if not isinstance(codes, list | tuple):
            return codes
        if any(type(code) is bool for code in codes):
            raise ValueError('list the languages, such as [en, zh]; Norwegian is "no", in quotes')
        return tuple(code.lower() if isinstance(code, str) else code for code in codes)

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if self.require_response and not self.empty:
            raise ValueError("require_response is a part of the check `empty`, which is turned off")
        if not any(value for name, value in self if name != "when"):
            raise ValueError("every check is turned off; turn one on, or remove the gate")
        return self
