"""Counts the tokens of a mixture's two sources in the accepted records."""

from collections.abc import Callable
from pathlib import Path

from assayline.agents.auditor.corpus.documents import batches, text_of
from assayline.console.actions.results import open_results
from assayline.console.actions.scan_reader import standing
from assayline.ledger.selectors.marking import Conditions
from assayline.schemas.errors import UserError
from assayline.schemas.extras import require


def count_tokens(
    config_file: Path | None, from_dir: Path | None, target: str, auxiliary: str | None, tokenizer: str | None
) -> tuple[int, int]:
    count = _counter(tokenizer)
    target_tokens = auxiliary_tokens = 0
    with open_results(config_file, from_dir) as results:
        sources = Conditions([target, auxiliary or "true"], results.config.columns)
        for batch in batches(map(results.record, standing(results, ["accepted"]))):
            tested = sources.test([record.data for record in batch])
            sizes = count([text_of(record) for record in batch])
            for record, size, is_target, is_auxiliary in zip(batch, sizes, *tested, strict=True):
                if is_target and is_auxiliary and auxiliary:
                    raise UserError(f"record {record.id} meets both --target and --auxiliary")
                if is_target:
                    target_tokens += size
                elif is_auxiliary:
                    auxiliary_tokens += size
    for option, condition, tokens in (
        ("target", target, target_tokens),
        ("auxiliary", auxiliary, auxiliary_tokens),
    ):
        if condition and not tokens:
            raise UserError(f"no accepted record with text meets --{option} {condition!r}")
    return target_tokens, auxiliary_tokens


def _counter(name: str | None) -> Callable[[list[str]], list[int]]:
    if name is None:
        return lambda texts: [len(text.split()) for text in texts]
    require("tokenizers")
    from tokenizers import Tokenizer

    load = Tokenizer.from_file if name.endswith(".json") else Tokenizer.from_pretrained
    try:
        tokenizer = load(name).compile()
    except Exception as error:
        raise UserError(f"cannot load the tokenizer {name!r}: {error}") from None
    # A model's own settings often cut long texts short or pad short ones.
    return lambda texts: [
        len(encoding.ids)
        for encoding in tokenizer.encode_batch(texts, add_special_tokens=False, padding=None, truncation=None)
    ]
