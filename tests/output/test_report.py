import html
import json
import os
import re
import shutil
import subprocess

import polars as pl
import pytest
from batching import GIFTS, run_batch, write_batch
from helpers import SAMPLES, chdir_to_samples, list_case_commands, run_command

import foldstat
from foldstat.jobs.donor_totals import DonorTotals

MARKUP = '</TEXT></SVG></TD><IMG SRC=X ONERROR="DOCUMENT.TITLE=1"><SCRIPT>X()</SCRIPT>&AMP;'
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)
# Loads the report in an iframe of width WIDTH, because the report allows only its own script.
PROBE_PAGE = """<body><script>
function inspectReport(frame) {
  const page = frame.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  const table = page.querySelector("table"), buttons = table.querySelectorAll("button");
  const column = (index) => [...table.tBodies[0].rows].map((row) => row.cells[index].textContent);
  const sorted = (index) => (buttons[index].click(), column(index));
  const style = (element) => frame.contentWindow.getComputedStyle(element);
  const charts = all("svg").filter((svg) => svg.getBoundingClientRect().width);
  document.body.textContent = JSON.stringify({
    names: column(0), descending: sorted(4), ascending: sorted(4), zips: sorted(1),
    tags: [...new Set(all("*").map((element) => element.localName))], scripts: all("script").length,
    charts: charts.map((svg) => svg.getBoundingClientRect().width / svg.width.baseVal.value),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    background: style(page.querySelector("section")).backgroundColor,
    textColors: [style(page.body).color, style(page.querySelector(".muted")).color,
      ...[...charts[0].querySelectorAll("text")].map((text) => style(text).fill)],
    loaded: frame.contentWindow.performance.getEntriesByType("resource").length,
    rightEdges: [".name", ".main"].map((role) =>
      table.querySelector(role).getBoundingClientRect().right),
    text: page.body.innerText,
  });
}
</script><iframe src="report.html" width="WIDTH" height="700"
  onload="inspectReport(this)"></iframe>"""


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    batch_directory = tmp_path_factory.mktemp("report")
    fields = GIFTS[0].split(b"|")
    fields[5], fields[7], fields[10], fields[14] = b"15", MARKUP.encode(), b"", b"99000"
    (batch_directory / "<b>gifts.txt").write_bytes(b"".join([b"|".join(fields), *GIFTS]))
    jobs = {"donors": "donor-totals", "none": "donor-totals --where \"name = '<i>'\""}
    run_batch(
        write_batch(batch_directory, jobs, inputs=["<b>gifts.txt"], report=True, title="<u>Night")
    )
    return batch_directory / "reports" / "latest"


def inspect_in_chromium(report_directory, width, is_dark):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    (report_directory / "probe.html").write_text(PROBE_PAGE.replace("WIDTH", str(width)))
    command = [chromium, *CHROMIUM_FLAGS.split(), f"--user-data-dir={report_directory / 'profile'}"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")
    command += [f"--blink-settings=preferredColorScheme={int(not is_dark)}"]
    completed = subprocess.run(
        [*command, (report_directory / "probe.html").as_uri()], capture_output=True, timeout=90
    )
    return json.loads(
        html.unescape(re.search("<body>(.*)</body>", completed.stdout.decode(), re.S)[1])
    )


def compute_luminance(colour):
    channels = [int(channel) / 255 for channel in re.findall(r"\d+", colour)[:3]]
    linear = [
        channel / 12.92 if channel <= 0.04045 else ((channel + 0.055) / 1.055) ** 2.4
        for channel in channels
    ]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.slow
@pytest.mark.parametrize(("width", "is_dark"), [(1200, False), (360, True)])
def test_report_is_escaped_sortable_and_legible_in_chromium(report_directory, width, is_dark):
    observed = inspect_in_chromium(report_directory, width, is_dark)
    expected = pl.read_csv(report_directory / "donors.csv")[:100]
    assert observed["names"] == expected["name"].to_list() and observed["names"][0] == MARKUP
    assert (
        observed["scripts"] == 1
        and not {"img", "u"} & set(observed["tags"])
        and not observed["loaded"]
    )
    nets = [f"{'-' * (net < 0)}${abs(net):,}" for net in sorted(expected["net"])]
    assert (observed["ascending"], observed["descending"]) == (nets, nets[::-1])
    *known_zips, last_zip = observed["zips"]
    assert last_zip == "(unknown)" and known_zips == sorted(known_zips)
    assert (
        len(observed["charts"]) == 1 and observed["charts"][0] > 0.75 and observed["overflow"] == 0
    )
    assert all(0 < edge < width for edge in observed["rightEdges"])
    background_luminance = compute_luminance(observed["background"])
    assert (background_luminance < 0.1) == is_dark
    for text_luminance in map(compute_luminance, observed["textColors"]):
        assert (max(text_luminance, background_luminance) + 0.05) / (
            min(text_luminance, background_luminance) + 0.05
        ) > 4.5
    for text in ("<u>Night", "<b>gifts.txt", "901 rows read", "93 skipped: conduit", "no rows"):
        assert text in observed["text"]


def test_report_is_written_for_stdin_input_and_after_a_chart_error(tmp_path, monkeypatch):
    page = tmp_path / "x.html"
    assert run_command("donor-totals --by state -o", page, stdin=b"".join(GIFTS)).status == 0
    for text in ("<svg", "donor-totals --by state", "162,955", "standard input"):
        assert text in page.read_text()
    monkeypatch.setattr(DonorTotals, "chart", lambda *_: 1 / 0)
    assert run_command("donor-totals --by state -o", page, stdin=b"".join(GIFTS)).status == 0
    assert "There is no chart" in page.read_text() and "162,955" in page.read_text()


def read_page_text(command, page_path):
    assert run_command(command, "-o", page_path).status == 0
    return html.unescape(" ".join(re.sub("<[^>]+>", " ", page_path.read_text()).split()))


def test_headlines_describe_the_rows_of_a_cut_table(tmp_path, monkeypatch):
    monkeypatch.setattr(DonorTotals, "has_chart", classmethod(lambda _: False))
    command = f"donor-totals {SAMPLES / 'fec/itcont.txt'} --by state --top 2"
    rows = pl.read_csv(run_command(command).out.encode())
    text = read_page_text(command, tmp_path / "x.html")
    assert f"Net total ${rows['net'].sum():,} over the table's 2 rows" in text
    assert f"Highest ${rows['net'][0]:,} {rows['state'][0]}" in text and "Lowest" not in text
    assert text.index("$521,985") > text.index("Over all used input rows")


@pytest.mark.parametrize(
    "directory", ["secret files/in", "./secret files/in", "{}/secret files/in"]
)
def test_report_has_no_local_path(tmp_path, monkeypatch, directory):
    monkeypatch.setattr(DonorTotals, "has_chart", classmethod(lambda _: False))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLES / "fec", tmp_path / "secret files/in")
    directory = directory.format(tmp_path)
    command = f"donor-totals '{directory}/itcont.txt' --committees '{directory}/cm.txt' --title T"
    assert run_command(command, "-o", "x.html").status == 0
    run_batch(write_batch(tmp_path, {"a": command}, report=True))
    for page in (tmp_path / "x.html", tmp_path / "reports/latest/report.html"):
        assert "cm.txt" in page.read_text()
        assert not re.search(f"secret|{re.escape(tmp_path.name)}", page.read_text())


def test_notebook_display_is_escaped_and_has_no_style_sheet(tmp_path):
    (tmp_path / "a.csv").write_text("shop,amount\n<script>x</script>,1\nNorth,2\nNORTH,3\n")
    fragment = foldstat.run("group-by", tmp_path / "a.csv", by="shop", of="amount")._repr_html_()
    assert "&lt;script&gt;" in fragment and not re.search("<script|<style| id=", fragment)
    for text in ("<table", "differ only in case", "data:image/svg+xml"):
        assert text in fragment


@pytest.mark.slow  # The run time grows with the number of jobs.
@pytest.mark.parametrize("case", list_case_commands())
def test_every_job_writes_a_report_with_a_table_and_a_chart(tmp_path, case):
    with chdir_to_samples():
        outcome = run_command(case, "-o", tmp_path / "x.html")
    assert outcome.status == 0, outcome.err
    page = (tmp_path / "x.html").read_text()
    assert "<table" in page and "There is no chart" not in page
