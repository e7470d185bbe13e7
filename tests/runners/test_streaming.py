"""The status reports of a streaming task, and the conditions under which it is retried."""

import io

import pytest
from helpers import SAMPLES, assert_command_fails, get_json_result

from foldstat.runners import streaming
from foldstat.storage.local import LocalStore

GIFTS = SAMPLES / "fec" / "itcont.txt"


def test_cpu_bound_task_sends_heartbeats(monkeypatch):
    monkeypatch.setattr(streaming, "HEARTBEAT_INTERVAL_SECONDS", 0.01)
    stderr = io.BytesIO()
    task = streaming.StreamingTaskJob([]).sandbox(stderr=stderr)

    def spin_until_status_report(key, values):
        for _ in range(10**8):
            if stderr.getvalue():
                return

    task.reducer = spin_until_status_report
    list(task.reduce_pairs([("key", "value")]))
    assert stderr.getvalue().startswith(b"reporter:status:computing\n")


@pytest.mark.parametrize(
    ("attempt_index", "expected_message"), [(2, "foldstat: disk"), (3, "a task failed")]
)
def test_only_the_last_yarn_attempt_emits_a_transient_error_as_output(
    monkeypatch, attempt_index, expected_message
):
    original_read = LocalStore.read

    def read_or_fail(store, file, start, end):
        if start and file.uri == str(GIFTS.resolve()):
            raise OSError("disk")
        return original_read(store, file, start, end)

    monkeypatch.setattr(LocalStore, "read", read_or_fail)
    monkeypatch.setenv("mapreduce_framework_name", "yarn")
    cmdenv = f"mapreduce_task_attempt_id=attempt_17_0001_m_000000_{attempt_index}"
    command = f"donor-totals -r inline --block-bytes 50000 --cmdenv {cmdenv}"
    assert expected_message in assert_command_fails(1, command, GIFTS)


def test_a_state_without_keys_does_not_make_one_long_line(monkeypatch):
    command = f"percentiles {SAMPLES}/tables/payments.csv --of amount"
    expected = get_json_result(command)
    line_lengths = []
    encode_text = streaming.encode_text

    def record_line(value):
        line_lengths.append(len(line := encode_text(value)))
        return line

    monkeypatch.setattr(streaming, "encode_text", record_line)
    assert get_json_result(f"{command} -r inline --workers 1") == expected
    max_bytes = max(line_lengths) // 2  # The state is smaller than two such shards.
    monkeypatch.setattr(streaming, "_MAX_SHARD_BYTES", max_bytes)
    line_lengths.clear()
    assert get_json_result(f"{command} -r inline --workers 1") == expected
    assert max(line_lengths) < max_bytes
