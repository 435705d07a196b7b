from .race import race


def test_eight_workers_killed_at_random_through_a_server_crash_repeat_no_effect_and_lose_no_checkpoint(
    server, tmp_path
):
    findings = race(server, tmp_path, kills=12)
    assert {kind: found for kind, found in findings.faults.items() if found} == {}
    assert findings.effects >= 48 and findings.doubts > 0
