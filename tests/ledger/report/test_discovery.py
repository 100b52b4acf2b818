import pytest

from assayline.ledger.report.discovery import discovery_rate


def test_the_rate_has_its_interval():
    figure = discovery_rate({"found_in_runs": ["a", "b", "c", "a"], "audit_runs": 4})
    assert (figure["found"], figure["runs"]) == (3, 4)
    assert figure["rate"] == pytest.approx({"estimate": 0.75, "low": 0.3006, "high": 0.9544}, abs=1e-4)


@pytest.mark.parametrize("runs", [{}, {"audit_runs": None}, {"audit_runs": 1}])
def test_no_rate_is_made_up_where_the_number_of_runs_is_not_known(runs):
    assert discovery_rate({"found_in_runs": ["a", "b"], **runs}) == {"found": 2, "runs": None, "rate": None}


@pytest.mark.parametrize("defined", [None, {}, {"found_in_runs": [], "audit_runs": 3}, {"found_in_runs": []}])
def test_a_finding_from_no_audit_has_none(defined):
    assert discovery_rate(defined) is None
