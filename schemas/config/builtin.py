"""The ready-made findings: the rules of the Gopher, C4 and FineWeb papers, as selectors over signals."""

from typing import TypedDict

BUILTIN = "builtin:"


class BuiltinFinding(TypedDict):
    selector: str
    description: str
    question: str
    guidelines: str


def _any_of(*rules: str) -> str:
    return " OR ".join(rules)


_GUIDELINES = "Judge the page as a whole, and not whether the rule fired. Its language and its subject are no defect. "

BUILTINS: dict[str, BuiltinFinding] = {
    "builtin:gopher_quality": {
        "selector": _any_of(
            "n_plain_words NOT BETWEEN 50 AND 100000",
            "mean_word_length NOT BETWEEN 2 AND 20",
            "hash_ratio > 0.1",
            "ellipsis_ratio > 0.1",
            "bullet_line_share > 0.9",
            "ellipsis_line_share > 0.3",
            "alpha_word_share < 0.8",
            "(n_stop_words IS NOT NULL AND (n_stop_words < 2 OR mean_word_length NOT BETWEEN 3 AND 10))",
        ),
        "description": "Fails Gopher's quality rules: too short or long, or mostly symbols, bullets or cut-off lines.",
        "question": "Is this page mostly something other than readable text, such as fragments, keywords or symbols?",
        "guidelines": _GUIDELINES + "Answer no for a text that is short, or full of figures, but whole and readable.",
    },
    "builtin:gopher_repetition": {
        "selector": _any_of(
            "n_chars = 0",
            "dup_line_share > 0.3",
            "dup_paragraph_share > 0.3",
            "dup_line_char_share > 0.2",
            "dup_paragraph_char_share > 0.2",
            "top_2gram_char_share > 0.2",
            "top_3gram_char_share > 0.18",
            "top_4gram_char_share > 0.16",
            "dup_5gram_char_share > 0.15",
            "dup_6gram_char_share > 0.14",
            "dup_7gram_char_share > 0.13",
            "dup_8gram_char_share > 0.12",
            "dup_9gram_char_share > 0.11",
            "dup_10gram_char_share > 0.1",
        ),
        "description": "Fails Gopher's repetition rules: much of it is repeated lines, paragraphs or phrases.",
        "question": "Is this page empty, or spoilt by text that repeats and adds nothing?",
        "guidelines": _GUIDELINES + "Answer no where the repetition belongs to the text, as a refrain does.",
    },
    "builtin:c4": {
        "selector": _any_of("n_c4_sentences < 5", "n_c4_lorem_lines > 0", "n_c4_brace_lines > 0"),
        "description": "Fails C4's rules: under five sentences in lines of prose, or lorem ipsum or a curly bracket.",
        "question": "Is this page mostly menus, notices, placeholder text or stray code, with little text of its own?",
        "guidelines": _GUIDELINES + "Answer no for a short text that is whole, and for an article that quotes code.",
    },
    "builtin:fineweb": {
        "selector": _any_of(
            "punctuated_line_share < 0.12",
            "short_line_share > 0.67",
            "dup_filled_line_char_share > 0.01",
            "newline_ratio > 0.3",
        ),
        "description": "Fails FineWeb's rules: its lines are mostly short or unpunctuated, or some are repeated.",
        "question": "Is this page mostly lists, menus or boilerplate, with little running text?",
        "guidelines": _GUIDELINES + "Answer no for verse, a recipe or a table that is worth reading as it is.",
    },
}
