"""`--live`, through a real pipe that stays open."""

import contextlib
import json
import os
import pty
import queue
import subprocess
import threading

import numpy as np
import pytest
from helpers import (
    COMMAND,
    SAMPLES,
    assert_command_fails,
    assert_json_close,
    build_arguments,
    get_json_result,
    run_command,
)
from pytest import approx

import foldstat
from foldstat.core.errors import UsageError
from foldstat.job import live


@contextlib.contextmanager
def start_live_command(command):
    """Yield a function that writes `text` to `command`, and waits for `row_count` rows read."""
    popen_options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([COMMAND, *build_arguments(command)], **popen_options) as process:
        lines = queue.Queue()

        def enqueue_lines():
            for line in process.stdout:
                lines.put(line)

        reader = threading.Thread(target=enqueue_lines)
        reader.start()

        def send_text(text, row_count):
            process.stdin.write(text.encode())
            while (result := json.loads(lines.get(timeout=60)))["rows"]["read"] != row_count:
                pass
            assert not result["final"]
            return result

        try:
            yield send_text
        finally:
            process.kill()
            reader.join()


def get_final_result(command, data):
    outcome = run_command(command, "--live", 5, stdin=data)
    assert outcome.status == 0, outcome.err
    result = json.loads(outcome.out.splitlines()[-1])
    assert result.pop("final") and result.pop("time")
    return result


def test_results_are_written_while_pipe_is_open():
    with start_live_command("terms --hashtags --live 0.05") as send_text:
        assert send_text('{"text": "#a #b"}\n', 1)["summary"]["terms"] == 2
        result = send_text('{"text": "#B"}\n{"text": "#c is not wh', 2)
        assert [(row["term"], row["count"]) for row in result["tables"]["terms"]] == [
            ("b", 2),
            ("a", 1),
        ]
        assert send_text('ole yet"}\n', 3)["summary"]["distinct"] == 3


@pytest.mark.slow
def test_window_evicts_old_rows_and_quoted_field_may_span_writes():
    with start_live_command("describe --vars x --live 0.05 --live-window 1") as send_text:
        assert send_text('x,note\n1,a\n3,b\n9,"two\n', 2)["tables"]["columns"][0]["mean"] == 2
        assert send_text("", 0)["tables"]["columns"][0]["mean"] is None
        assert send_text('lines"\n', 1)["tables"]["columns"][0]["mean"] == 9


@pytest.mark.parametrize(
    ("command", "sample"),
    [
        ("donor-totals --by state", "fec/itcont.txt"),
        ("medicare-percentiles", "medicare/services_2023.csv"),
        ("correlation --vars width,height", "tables/fruit.csv"),
        (f"sentiment --lexicon '{SAMPLES}/text/lexicon.csv'", "text/messages.jsonl"),
    ],
)
def test_final_result_matches_non_live_run(command, sample):
    data = (SAMPLES / sample).read_bytes()
    assert_json_close(get_final_result(command, data), get_json_result(command, stdin=data))


def compute_holt_forecasts(values, horizon, alpha=0.1, beta=0.1):
    level = values[0]
    slope = 0.0
    forecasts = [np.nan]
    for value in values[1:]:
        previous_level = level
        level = alpha * value + (1 - alpha) * (level + slope)
        slope = beta * (level - previous_level) + (1 - beta) * slope
        forecasts.append(level + horizon * slope)
    return np.array(forecasts)


@pytest.mark.slow
def test_online_holt_forecast_is_scored_when_target_arrives():
    values = np.random.default_rng(1).normal(0.2, 1, 60).cumsum().round(3)
    rows = [f"{step},{value}\n" for step, value in enumerate(values)]
    with start_live_command("forecast --time t --of y --horizon 3 --live 0.05") as send_text:
        send_text("t,y\n" + "".join(rows[:7]), 7)
        send_text(rows[7], 8)
        row = send_text("".join(rows[8:]), 60)["tables"]["running"][0]
    forecasts = compute_holt_forecasts(values, 3)
    errors = (values[3:] - forecasts[:-3])[1:]
    fading_mse = errors[0] ** 2
    for error in errors:
        fading_mse = 0.1 * error**2 + 0.9 * fading_mse
    assert row["forecast"] == approx(forecasts[-1])
    assert row["rmse"] == approx(np.sqrt(np.mean(errors**2)))
    assert row["fading_rmse"] == approx(np.sqrt(fading_mse))


def test_online_time_varying_forecast_recovers_exact_relation():
    x = np.random.default_rng(2).normal(size=200)
    y = np.append(0, 1 + 3 * x[:-1])
    data = "t,x,y\n" + "".join(f"{t},{x[t]},{y[t]}\n" for t in range(200))
    command = "forecast --time t --of y --method time-varying --predictors x --horizon 1"
    row = get_final_result(command, data.encode())["tables"]["running"][0]
    assert row["forecast"] == approx(1 + 3 * x[-1])


def test_terminal_output_is_redrawn():
    master_fd, terminal_fd = pty.openpty()
    arguments = [COMMAND, *build_arguments("group-by --by k --live 0.05")]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=terminal_fd, env=environment
    ) as process:
        os.close(terminal_fd)
        output = b""
        for text, expected_text in ((b"k,x\nfirst,1\n", b"first"), (b"second,2\n", b"second")):
            process.stdin.write(text)
            process.stdin.flush()
            while expected_text not in output:
                output += os.read(master_fd, 4096)
    os.close(master_fd)
    assert process.returncode == 0
    assert b"\x1b[1A" in output  # The cursor moves up to overwrite the previous result.


def test_state_above_size_limit_is_input_error(monkeypatch):
    monkeypatch.setattr(live, "MAX_STATE_BYTES", 1000)
    data = "k,x\n" + "".join(f"key{number},1\n" for number in range(600_000))
    outcome = run_command("group-by --by k --top 1 --live 0.01", stdin=data.encode())
    assert outcome.status == 65
    assert "--live-window" in outcome.err


def test_rejected_row_reports_line_number():
    assert "line 3" in assert_command_fails(
        65, "describe --vars x --live 1", stdin=b"x,y\n1,2\n1,2,3\n"
    )


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("describe --live-window 5", "needs --live"),
        ("describe --live 5 --live-window 1", "at least as long"),
        ("describe --live 1 --state-dir states", "needs files"),
        ("describe --live 1 -r local", "does not go with -r"),
        (f"describe --live 1 '{SAMPLES}/tables/fruit.csv'", "one pipe"),
        ("glm --family logit --formula y~x --live 1", "several"),
        ("rows --live 1", "every row"),
    ],
)
def test_unsupported_live_usage_is_usage_error(command, expected_message):
    assert expected_message in assert_command_fails(2, command, stdin=b"x,y\n1,0\n2,1\n")


def test_python_api_rejects_live_option():
    with pytest.raises(UsageError, match="for the command"):
        foldstat.run("describe", "-", live=1)
