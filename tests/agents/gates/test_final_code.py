"""Which of a response's code is run, and in which language it is."""

import pytest

from assayline.agents.gates.sandbox.final_code import final_code
from assayline.agents.gates.sandbox.languages import language_of
from assayline.agents.gates.sandbox.task import Task
from tests.agents.gates.tasks import codes, record, said, validity

ADD, WRONG = "def add(a, b):\n    return a + b", "def add(a, b):\n    return a - b"
HELPED, HELPER = "def add(a, b):\n    return total([a, b])", "def total(xs):\n    return sum(xs)"
STRIPS = f"a = 9  # after ```python\n{ADD}  # before ```"
DOCUMENTED = 'def add(a, b):\n    """Use: ```\n    add(1, 2)\n    ```\n    """\n    return a + b'
REPLACES = f"{ADD} or a.replace('\\n```', '')"
PROGRAM = "a, b = map(int, input().split())\nprint(a + b)"


def fenced(*blocks, tag="python"):
    return "".join(f"```{tag}\n{code}\n```\n" for code in blocks)


def joined(blocks):
    return "\n".join(f"{code}\n" for code in blocks)


FUNCTIONS = {
    "draft-in-reasoning": (f"<think>\n{fenced(WRONG)}</think>\n{fenced(ADD)}", [ADD]),
    "closing-tag-alone": (f"{fenced(HELPER)}So be it.</think>{fenced(HELPED)}", [HELPED]),
    "reasoning-afterwards": (f"{fenced(ADD)}<thinking>\n{fenced(WRONG)}</thinking>", [ADD]),
    "only-reasoning": (f"Let me see.\n<think>\n{fenced(ADD)}", []),
    "speaks-of-the-tag": (f"{fenced(ADD)}It ignores `</think>`.", [ADD]),
    "closed-on-its-last-line": (f"```python\n{ADD}```\nIt prints:\n```\n3\n```", [ADD]),
    "opened-in-a-sentence": (f"Here it is: {fenced(ADD)}Done.", [ADD]),
    "prose-after-the-fence": (f"```python\n{ADD}\n``` I hope it helps.", [ADD]),
    "item-of-a-list": ("1. ```python\n   def add(a, b):\n       return a + b\n   ```", [ADD]),
    "bare-fence-after-reasoning": (f"Hm.</think>{fenced(ADD, tag='')}", [ADD]),
    "tildes": (f"~~~\n{ADD}\n~~~\nDone.", [ADD]),
    "fence-in-the-code": (fenced(f"{ADD}  # not in ```"), [f"{ADD}  # not in ```"]),
    "bare-code-with-fences": (f"# ```python\n# add(1, 2)\n# ```\n{ADD}\n", [f"# ```python\n# add(1, 2)\n# ```\n{ADD}"]),
    "bare-code-ends-in-a-fence": (f"{ADD}  # no ```python\n", [f"{ADD}  # no ```python"]),
    "bare-code-between-fences": (f"{STRIPS}\n", [STRIPS]),
    "bare-code-with-a-docstring": (f"{DOCUMENTED}\n", [DOCUMENTED]),
    "string-and-no-closing-fence": (f"```python\n{REPLACES}", [REPLACES]),
    "string-and-prose-after-the-fence": (f"```python\n{REPLACES}\n``` Done.", [REPLACES]),
    "string-and-output": (fenced(REPLACES) + fenced("3", tag=" text"), [REPLACES]),
    "string-between-tildes": (f"~~~python\n{ADD} or 'a ~~~ b'\n~~~", [f"{ADD} or 'a ~~~ b'"]),
    "closed-after-a-string": (f"```python\n{ADD} or ''``` and that's it.", [f"{ADD} or ''"]),
    "speaks-of-the-fence": (f"I must start with ```python\nand so I do.\n\n{fenced(ADD)}", [ADD]),
    "quoted-within-a-line": (f"```'3'``` is wrong.\n{fenced(ADD)}", [ADD]),
    "indented-by-tabs": ("1. Write:\n\t```python\n\tdef add(a, b):\n\t    return a + b\n\t```", [ADD]),
    "corrected": (fenced(WRONG + "\nassert add(1, 2) == 3", ADD), [ADD]),
    "broken-correction": (fenced(ADD, "def add(a, b):\n    return (a"), ["def add(a, b):\n    return (a"]),
    "session": (fenced(ADD, ">>> add(1, 2)\n3"), [ADD]),
    "usage": (fenced(ADD, "from mine import add\nresult = add(int(input()), 2)\nprint(result)"), [ADD]),
    "own-tests": (fenced(ADD, "import absent\ndef test_add():\n    assert add(1, 1) == 3"), [ADD]),
    "install-and-output": (fenced("pip install numpy", ADD, "The sum is 3", "3", tag=""), [ADD]),
    "helper": (fenced(HELPER, HELPED, "print(add(1, 2))"), [HELPER, HELPED]),
    "helper-afterwards": (fenced(HELPED, HELPER), [HELPED, HELPER]),
    "helper-corrected": (fenced(f"total = max\n{HELPED}", HELPER), [f"total = max\n{HELPED}", HELPER]),
    "imports-last": (fenced("add = operator.add", "import operator"), ["import operator", "add = operator.add"]),
    "constant": (fenced("K = 0", f"{ADD} + K", "K = 5\nprint(add(1, 2))"), ["K = 0", f"{ADD} + K"]),
    "explained": (f"{fenced(ADD)}### Explanation\n{fenced('def add(a, b):', 'return a + b')}", [ADD]),
    "explained-and-undone": (f"{fenced(ADD, WRONG)}Explanation: the first was right.\n{fenced(ADD)}", [ADD]),
    "cut-short": (fenced(ADD, "def add(a, b):"), ["def add(a, b):"]),
    "other-language-too": (fenced(ADD) + fenced("int add(int a, int b);", tag="cpp"), [ADD]),
}


@pytest.mark.parametrize(("response", "blocks"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_the_blocks_that_the_tests_need(response, blocks):
    assert final_code(response, "python", "result = add(1, 2)\nassert result == 3") == ("python", joined(blocks))


PROGRAMS = {
    "corrected": (["print(input())", PROGRAM], [1]),
    "usage": ([f"{ADD}\nprint(add(*input()))", "print(add(1, 2))"], [0]),
    "helper-and-main": ([ADD, "def main():\n    print(add(*input()))", "main()"], [0, 1, 2]),
    "steps": (["xs = input().split()", "xs.sort()", "print(*xs)"], [0, 1, 2]),
    "sample-output": (["1 2", PROGRAM, "3"], [1]),
}


@pytest.mark.parametrize(("blocks", "kept"), PROGRAMS.values(), ids=PROGRAMS)
def test_the_blocks_of_a_program(blocks, kept):
    assert final_code(fenced(*blocks), "python").text == joined(blocks[place] for place in kept)


def test_a_line_that_is_explained_is_no_new_program():
    response = f"{fenced(PROGRAM)}How it works:\n{fenced(PROGRAM.splitlines()[0])}reads the numbers."
    assert final_code(response, "python").text == joined([PROGRAM])


def test_a_shell_fence_answers_a_standard_input_problem_in_shell():
    task = Task.of(record(solution=fenced("rev", tag="bash"), tests={"inputs": ["ab"], "outputs": ["ba"]}))
    assert (task.runtime, task.solution) == ("shell", "rev\n")


@pytest.mark.parametrize(
    ("lead", "kept"),
    [("Then:", ["a", "b"]), ("Usage:", ["a"]), ("To run it:", ["a"]), ("Wait, that is wrong. Use this:", ["b"])],
)
def test_shell_blocks_are_steps_unless_the_prose_says_otherwise(lead, kept):
    assert final_code(f"{fenced('a', tag='sh')}{lead}\n{fenced('b', tag='sh')}", "shell").text == joined(kept)


@pytest.mark.parametrize(
    ("fields", "language"),
    [
        ({"runtime": "ruby"}, "Ruby"),
        ({"runtime": "cobol"}, "cobol"),
        ({"runtime": "Python 3.11"}, "python"),
        ({"runtime": "python2.7"}, "Python 2"),
        ({"language": "C++17"}, "C++"),
        ({"language": "en"}, "python"),
        ({"language": "cs"}, "python"),
        ({"language": "Bash"}, "shell"),
        ({"solution": fenced("add(1)", tag="js") + fenced("3", tag="")}, "JavaScript"),
        ({"solution": "#include <iostream>\nint main() { return 0; }"}, "C++"),
        ({"solution": "#include <stdio.h>\nint main() { return 0; }"}, "C"),
        ({"solution": "public class Main {\n}"}, "Java"),
        ({"solution": "class Solution {\n    public int add(int a) { return a; }\n}"}, "Java"),
        ({"solution": "function add(a, b) { return a + b; }"}, "JavaScript"),
        ({"solution": "const add = (a, b) => a + b;"}, "JavaScript"),
        ({"solution": "package main\nfunc main() {\n}"}, "Go"),
        ({"solution": fenced("fn add(a: i32) -> i32 { a }", tag="")}, "Rust"),
        ({"solution": "def add(a, b)\n    return a + b"}, "python"),
        ({"solution": "def add(a, b):\n    let c = a + b\n    return c"}, "python"),
        ({"solution": "print 'a'"}, "Python 2"),
        ({"solution": 'source = """\n#include <iostream>\n"""'}, "python"),
    ],
)
def test_the_language(fields, language):
    assert Task.of(record(**{"solution": ADD, "tests": "assert add(1, 2)"} | fields)).runtime == language


async def test_a_language_that_cannot_be_run_is_named():
    async with validity() as gate:
        result = await gate.check(record(solution=fenced("fn main() {}", tag="rust"), tests="assert_eq!(1, 1);"))
    assert codes(result) == ["unsupported_language"] and "Rust" in said(result)


@pytest.mark.parametrize(
    ("code", "language"),
    [
        ("n = int(raw_input())\nif n: print n, 2\nprint 'done'", "Python 2"),
        ("text = '''\nprint 'done'\n'''", "python"),
        ("def f(:\n    print 'done'", "python"),
    ],
)
def test_python_2_is_another_language(code, language):
    assert language_of(code) == language
