"""A short, seeded part of the fault suite."""

import pytest

from tests.faults import faults
from tests.faults.suite import trial


@pytest.mark.timeout(900)
def test_the_guarantees_hold_under_faults(tmp_path):
    plan = [
        faults.tombstones_and_oversized_and_deep_records,
        faults.commit_arrives_inside_the_next_transaction,
        faults.worker_killed,
        faults.redis_emptied,
        faults.aborted_transactions_in_the_input,
        faults.worker_frozen_until_it_has_lost_its_partitions,
        faults.connections_dropped,
        faults.rolling_change_of_gates,
        faults.leader_killed,
        faults.group_offsets_expired,
        faults.input_expired_unread,
        faults.redis_rolled_back,
    ]
    count, broken = trial(tmp_path, plan, records=30_000, rate=300, seed=7)
    assert count >= 30_000
    assert not broken
