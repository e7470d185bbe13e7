import json
import os

import filelock
import numpy as np
import polars as pl
import pytest
from batching import GIFTS, serve_files, write_zip
from helpers import assert_command_fails, get_real_data_path, run_command

BODY = b"".join(GIFTS)
TITLE = "Medicare Physician & Other Practitioners - by Provider"


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with serve_files(monkeypatch) as server:
        server.files["/a.txt"] = BODY
        yield server


@pytest.fixture
def archive(tmp_path_factory):
    return write_zip(tmp_path_factory.mktemp("zip") / "a.zip", {"itcont.txt": GIFTS}).read_bytes()


def run_fetch(command, *arguments):
    outcome = run_command(f"fetch {command}", *arguments)
    assert outcome.status == 0, outcome.err
    return outcome


def list_visible_files(directory):
    return sorted(name for name in os.listdir(directory) if not name.startswith("."))


@pytest.mark.parametrize("omits_validators", [False, True])
def test_unchanged_file_is_not_rewritten(server, tmp_path, omits_validators):
    server.omits_validators = omits_validators
    server.files["/moved/a.txt"] = "/a.txt"
    assert run_fetch(f"{server.url}/moved/a.txt").out == "a.txt\n"
    original_ctime = (tmp_path / "a.txt").stat().st_ctime_ns
    assert "unchanged" in run_fetch(f"{server.url}/moved/a.txt").err
    assert ("If-None-Match" in server.requests[-1][1]) != omits_validators
    assert (tmp_path / "a.txt").stat().st_ctime_ns == original_ctime
    server.files["/a.txt"] = BODY[::-1]
    run_fetch(f"{server.url}/moved/a.txt")
    assert (tmp_path / "a.txt").read_bytes() == BODY[::-1]


def test_truncated_local_copy_is_downloaded_again(server, tmp_path):
    run_fetch(f"{server.url}/a.txt")
    (tmp_path / "a.txt").write_bytes(BODY[:9])
    run_fetch(f"{server.url}/a.txt")
    assert (tmp_path / "a.txt").read_bytes() == BODY


def test_download_retries_with_backoff_and_resumes(server, tmp_path):
    server.faults = [503, 429, 500, "truncate", "truncate"]
    run_fetch(f"{server.url}/a.txt")
    assert (tmp_path / "a.txt").read_bytes() == BODY
    assert server.retry_delays == [1, 2, 4, 1, 1]
    assert server.requests[4][1]["Range"] == f"bytes={len(BODY) // 2}-"


@pytest.mark.parametrize("fault", [None, "ignore_if_range"])
@pytest.mark.parametrize("new_body", [BODY, BODY[::-1]], ids=["same", "changed"])
def test_failed_download_preserves_the_old_file_and_a_retry_completes(server, new_body, fault):
    server.files["/a.txt"] = b"old"
    run_fetch(f"{server.url}/a.txt")
    server.files["/a.txt"] = BODY
    server.faults = ["truncate", *[503] * 5]
    assert "503" in assert_command_fails(1, f"fetch {server.url}/a.txt")
    with open("a.txt", "rb") as old_file:
        assert (list_visible_files("."), old_file.read()) == (["a.txt"], b"old")
    server.files["/a.txt"] = new_body
    server.faults = [fault]
    del server.requests[:]
    run_fetch(f"{server.url}/a.txt")
    with open("a.txt", "rb") as new_file:
        assert "Range" in server.requests[0][1] and new_file.read() == new_body


def test_download_restarts_without_a_cache_validator(server, tmp_path):
    server.omits_validators = True
    server.faults = ["truncate"]
    run_fetch(f"{server.url}/a.txt")
    assert "Range" not in server.requests[1][1] and (tmp_path / "a.txt").read_bytes() == BODY


def test_http_errors_empty_files_and_invalid_zips_write_no_file(server, archive):
    server.files |= {
        "/empty.csv": b"",
        "/page.zip": b"<html>Down</html>",
        "/truncated.zip": archive[:-99],
    }
    message = assert_command_fails(1, f"fetch {server.url}/absent.csv?key=SECRET")
    assert "404" in message and "SECRET" not in message and len(server.requests) == 1
    for name in ("empty.csv", "page.zip", "truncated.zip"):
        assert "not kept" in assert_command_fails(65, f"fetch {server.url}/{name}")
    assert list_visible_files(".") == []


def test_unmanaged_file_is_preserved_and_path_traversal_is_prevented(server, tmp_path):
    (tmp_path / "a.txt").write_text("mine")
    assert "--force" in assert_command_fails(2, f"fetch {server.url}/a.txt")
    assert (tmp_path / "a.txt").read_text() == "mine"
    run_fetch(f"{server.url}/a.txt --force")
    assert (tmp_path / "a.txt").read_bytes() == BODY
    server.files["/..%2F..%5Cb.txt"] = BODY
    assert run_fetch(f"{server.url}/..%2F..%5Cb.txt --output-dir in").out == "in/b.txt\n"


def test_concurrent_download_of_a_file_exits_75(server, tmp_path):
    with filelock.FileLock(tmp_path / ".a.txt.fetch" / "lock"):
        assert_command_fails(75, f"fetch {server.url}/a.txt")


def test_fec_and_brfss_request_the_agency_paths(server, archive):
    file_types = ("indiv", "cm", "cn", "weball", "webk")
    paths = [f"/files/bulk-downloads/2024/{name}24.zip" for name in file_types]
    paths += [f"/brfss/annual_data/{year}/files/LLCP{year}ASC.ZIP" for year in range(2011, 2015)]
    server.files = dict.fromkeys(paths, archive)
    run_fetch(f"fec 2024 --mirror {server.url}")
    run_fetch(f"brfss 2011-2014 --mirror {server.url}")
    assert [path for path, _ in server.requests] == paths
    assert "900 rows read" in run_command("donor-totals indiv24.zip").err


def test_brfss_urls_match_the_recorded_urls(server, archive):
    urls = pl.read_csv(get_real_data_path("brfss/years.csv"))["zip_url"]
    server.files = dict.fromkeys(urls.str.strip_prefix("https://www.cdc.gov"), archive)
    assert len(run_fetch(f"brfss 2000-2024 --mirror {server.url}").out.split()) == len(urls)


@pytest.mark.parametrize("is_one_dataset", [True, False])
def test_medicare_is_looked_up_in_the_catalogue(server, is_one_dataset):
    def build_distributions(name):
        csv = {"mediaType": "text/csv", "downloadURL": f"{server.url}/{name}.csv"}
        return [{"format": "API", "accessURL": f"{server.url}/api"}, csv]

    datasets = [{"title": f"{TITLE} : 2023-01-01", "distribution": build_distributions("wrong")}]
    if is_one_dataset:
        periods = {year: {"temporal": f"{year}-01-01/{year}-12-31"} for year in (2023, 2022)}
        distributions = [
            distribution | period
            for year, period in periods.items()
            for distribution in build_distributions(year)
        ]
        datasets.append({"title": f"{TITLE} and Service", "distribution": distributions})
    else:
        titles = {year: f"{TITLE} and Service : {year}-12-01" for year in (2023, 2022)}
        datasets += [
            {"title": titles[year], "distribution": build_distributions(year)} for year in titles
        ]
    server.files = {"/data.json": json.dumps({"dataset": datasets}).encode(), "/2023.csv": BODY}
    assert run_fetch(f"medicare 2023 --mirror {server.url}").out == "2023.csv\n"
    assert "it has 2022 to 2023" in assert_command_fails(
        65, f"fetch medicare 2019 --mirror {server.url}"
    )
    server.files["/data.json"] = b"<html>"
    assert "not the catalogue" in assert_command_fails(
        65, f"fetch medicare 2023 --mirror {server.url}"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fec 2023", "give 2024"),
        ("fec", "give a year"),
        ("brfss 2014-2011", "give a year"),
        ("brfss 1995", "begin in 2000"),
        ("fec 2024 --files indv", "did you mean 'indiv'"),
        ("brfss 2016 --files cm", "does not apply"),
        ("fecc 2024", "did you mean 'fec'"),
    ],
)
def test_invalid_arguments_fail_before_any_request(server, arguments, message):
    assert message in assert_command_fails(2, f"fetch {arguments} --mirror {server.url}")
    assert not server.requests


def test_returns_of_real_prices_match_numpy(server):
    header, *lines = (
        get_real_data_path("reference/sp500.csv").read_bytes().splitlines(keepends=True)
    )
    server.files["/%5EGSPC?a=20100101&b=2012-12-31"] = header + b"".join(reversed(lines))
    url = server.url + "/{ticker}?a={from:%Y%m%d}&b={to}"
    assert (
        run_fetch("prices ^GSPC --from 2010-01-01 --to 2012-12-31 --url", url).out == "GSPC.csv\n"
    )
    expected_rows = [line.decode().split(",") for line in lines if b"2010" <= line[:4] <= b"2012"]
    close = np.array([float(row[5]) for row in expected_rows])
    actual = pl.read_csv("GSPC.csv")
    assert (
        actual["Date"].to_list() == [row[0] for row in expected_rows]
        and actual["return"][0] is None
    )
    np.testing.assert_allclose(actual["return"][1:], close[1:] / close[:-1] - 1, atol=1e-14)
    np.testing.assert_allclose(actual["log_return"][1:], np.diff(np.log(close)), atol=1e-14)


def test_days_without_a_price_are_dropped(server, tmp_path):
    days = ["05,110", "01,100", "02,", "03,0", "04,null", "01,100"]
    (tmp_path / "raw-X.csv").write_text(
        "Date,Close\n" + "".join(f"2024-01-{day}\n" for day in days)
    )
    for _ in range(2):
        assert "2 days; 4 blank" in run_fetch("prices X --url raw-{ticker}.csv").err
    assert pl.read_csv("X.csv")["Close", "return"].rows() == [(100, None), (110, 0.1)]
    assert "--force" in assert_command_fails(2, "fetch prices X --url raw-X.csv -o raw-X.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Date,Close\n03/04/2024,1\n", "--date-format"),
        ("Date,Close\n2024-03-04,1\n2024-03-04,2\n", "two different rows"),
        ("Date,Close\n2024-03-04,1.2.3\n", "not a price"),
        ("Date,Close\n", "no price"),
        ("<html>Sign in</html>", "no columns Date and Close"),
    ],
)
def test_invalid_prices_are_input_errors(server, text, message):
    server.files["/X"] = text.encode()
    assert message in assert_command_fails(65, f"fetch prices X --url {server.url}/{{ticker}}")
    assert list_visible_files(".") == []
