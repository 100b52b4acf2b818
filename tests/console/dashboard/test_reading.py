"""A record's fields as blocks."""

import pytest

from assayline.console.dashboard.reading import blocks


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"id": "a", "text": "one\n\ntwo"}, [("text", "text", "one\n\ntwo")]),
        ({"prompt": "Q", "response": "A"}, [("turn", "user", "Q"), ("turn", "assistant", "A")]),
        (
            {"prompt": "Q", "solution": "def f():\n  pass", "tests": "f()"},
            [("turn", "user", "Q"), ("code", "solution", "def f():\n  pass"), ("code", "tests", "f()")],
        ),
        (
            {"prompt": "Q", "chosen": "A", "rejected": "B"},
            [("turn", "user", "Q"), ("turn", "assistant (chosen)", "A"), ("turn", "assistant (rejected)", "B")],
        ),
        ({"messages": 5, "odd": "x"}, [("code", "messages", "5"), ("text", "odd", "x")]),
    ],
)
def test_each_shape_is_readable(fields, expected):
    assert blocks(fields) == expected
