import json
import sys

from mcp import Client, StdioServerParameters

from tests.agents.auditor.corpora import FARM

CALLS = {
    "schema": {},
    "aggregate": {"sql": "SELECT count(DISTINCT domain) FROM meta"},
    "domain_stats": {"selector": FARM},
    "crawl_stats": {"selector": FARM},
    "profile": {"top": 8},
    "run_detector": {"selector": FARM},
    "sample_documents": {"selector": "id IN ('d1', 'd2')"},
    "search_text": {"pattern": "Brücke"},
    "evaluate_detector": {"selector": FARM, "n": 4},
    "inspect_document": {"id": "d3"},
    "sentence_lid": {"id": "d5"},
    "save_finding": {"id": "farm", "description": "Shops on one host.", "selector": FARM},
}


async def test_the_official_client_drives_all_the_tools(corpus_file, tmp_path):
    command = ["-m", "assayline.console.main", "audit", "serve", corpus_file, "--out", "audit"]
    server = StdioServerParameters(command=sys.executable, args=command, cwd=tmp_path)
    async with Client(server) as client:
        assert "300 distinct documents" in client.instructions
        assert [tool.name for tool in (await client.list_tools()).tools] == list(CALLS)
        answers = {}
        for name, arguments in CALLS.items():
            result = await client.call_tool(name, arguments)
            assert not result.is_error, result
            answers[name] = json.loads(result.content[0].text)
        mistake = await client.call_tool("inspect_document", {"document": "d3"})
        assert mistake.is_error and "takes: id, row, offset" in mistake.content[0].text
    assert answers["aggregate"]["rows"] == [[10]]
    assert FARM in [row["selector"] for row in answers["profile"]["groups"]["sites"]]
    assert answers["sentence_lid"]["budget_left"] == 290
    assert answers["save_finding"]["n_matched"] == 12
    async with Client(server, mode="legacy") as client:
        schema = json.loads((await client.call_tool("schema", {})).content[0].text)
    assert (schema["budget_left"], schema["findings"]) == (290, ["farm"])
    assert json.loads((tmp_path / "audit/run.json").read_text())["calls"] == 14


def test_a_missing_extra_is_named(cli, corpus_file, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['mcp'] = None")
    done = cli("audit", "serve", corpus_file, "--out", "audit", env={"PYTHONPATH": str(tmp_path)}, check=2)
    assert "`audit` extra" in done.stderr
