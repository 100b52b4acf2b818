from assayline.streams.kafka import stalls


def test_polls_count_against_a_partition_only_while_no_backlog_fills_the_link(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(stalls.time, "monotonic", lambda: now[0])
    watched = stalls.Stalls(None, None)

    def counted(*polls):
        before = watched.short_polls
        for count, behind in polls:
            watched.polled(count, 100, behind)
        return watched.short_polls - before

    assert counted((100, False)) == 0
    assert counted((0, False), (5, False)) == 2
    assert counted((50, True), (0, False), (0, False), (50, True)) == 0
    assert counted((5, False), (0, False)) == 2
    assert counted((50, True)) == 0
    now[0] += stalls.UNREAD_SECONDS
    assert counted((0, False)) == 1, "a consumer that stops in the middle of a backlog must still be noticed"
