"""Charts and maps, by their Vega-Lite specifications."""

import altair as alt
import polars as pl
import pytest
from helpers import SAMPLES, assert_command_fails, run_command

import foldstat
from foldstat.charts.states import TILE_POSITIONS, parse_state
from foldstat.jobs.group_by import GroupBy

GIFTS = SAMPLES / "fec" / "itcont.txt"
MASTERS = {"committees": SAMPLES / "fec" / "cm.txt", "candidates": SAMPLES / "fec" / "cn.txt"}
BRFSS = SAMPLES / "brfss"


def build_spec(chart):
    return chart.to_dict(validate=False)


def collect_rows(spec, *columns):
    """Return the rows of the data sets of `spec` that have all `columns`."""
    datasets = spec["datasets"].values()
    return [row for rows in datasets for row in rows if set(columns) <= row.keys()]


def write_csv(directory, text):
    path = directory / "input.csv"
    path.write_text(text)
    return path


def test_caption_names_the_agency_the_period_and_the_condition():
    result = foldstat.run("donor-totals", GIFTS, by="state", where="amount > 100")
    title = build_spec(result.build_chart())["title"]
    assert title["text"] == ["Net contributions by state"]
    for text in ("Federal Election Commission", "2024", "amount > 100"):
        assert text in " ".join(title["subtitle"])


def test_title_and_source_apply_to_a_custom_chart_and_wrap(tmp_path, monkeypatch):
    chart = alt.Chart(alt.InlineData([]), title="Own").mark_bar().configure_view(stroke=None)
    monkeypatch.setattr(GroupBy, "chart", lambda *_: chart)
    path = write_csv(tmp_path, "x\na\n")
    result = foldstat.run("group-by", path, by="x", title="word " * 20, source="A survey")
    title = build_spec(result.build_chart())["title"]
    assert len(title["text"]) == 2 and title["subtitle"] == ["Source: A survey."]


def test_top_employers_have_whole_bars():
    expected = foldstat.run("donor-totals", GIFTS, by="employer", top=2, **MASTERS).table
    result = foldstat.run("donor-totals", GIFTS, by="employer,party", top=2, **MASTERS)
    segments = pl.DataFrame(collect_rows(build_spec(result.build_chart()), "series"))
    bars = segments.group_by("label", maintain_order=True).agg(pl.col("value").sum())
    assert len(result.table) == 2 < len(segments)
    assert bars.rows() == expected["employer", "net"].rows()


def test_no_candidate_is_in_the_subtitle_and_bars_carry_dollars():
    spec = build_spec(foldstat.run("donor-totals", GIFTS, by="candidate", **MASTERS).build_chart())
    rows = collect_rows(spec, "text")
    assert rows and all(row["text"][0] == "$" and row["label"] != "no candidate" for row in rows)
    assert "no candidate, $" in spec["title"]["subtitle"][0]


def test_top_dates_are_in_date_order():
    spec = build_spec(foldstat.run("donor-totals", GIFTS, by="date", top=8).build_chart())
    labels = [row["label"] for row in collect_rows(spec, "text")]
    assert len(labels) == 8 and labels == sorted(labels)


def test_one_trend_has_yearly_points_and_a_line():
    result = foldstat.run("brfss-trend", BRFSS, of="obesity", where="state = 'AK'")
    spec = build_spec(result.build_chart())
    points = collect_rows(spec, "low")
    assert [row["value"] for row in points] == result["yearly"]["prevalence"].to_list()
    first, last = collect_rows(spec, "line")
    slope = (last["value"] - first["value"]) / (last["year"] - first["year"])
    assert slope == pytest.approx(result.table["change"].item())


def test_percentiles_are_ranked_intervals():
    result = foldstat.run("medicare-percentiles", SAMPLES / "medicare" / "services_2023.csv")
    rows = collect_rows(build_spec(result.build_chart()), "inner_low")
    expected = result.table.sort("p50", descending=True)["zip3", "p5", "p95"].rows()
    assert [(row["label"], row["low"], row["high"]) for row in rows] == expected


def test_logit_is_a_forest_plot_with_reference_rows():
    path = SAMPLES / "tables" / "policies.csv"
    result = foldstat.run("glm", path, family="logit", formula="renewed ~ age + region")
    spec = build_spec(result.build_chart())
    values = {row["label"]: row["value"] for row in collect_rows(spec, "value")}
    assert (
        values["east (reference)"] == 1 and values["age, per unit"] == result["ratios"]["ratio"][0]
    )
    assert spec["vconcat"][-1]["layer"][0]["encoding"]["x"]["scale"]["type"] == "log"


def test_every_tile_has_one_fips_code():
    assert sorted(filter(None, map(parse_state, range(100)))) == sorted(TILE_POSITIONS)
    assert len(TILE_POSITIONS) == 56


def test_map_reads_any_spelling_and_names_other_values(tmp_path):
    path = write_csv(tmp_path, "state,x\nny,-5\n06,5\nPuerto Rico,2\nAE,7\n")
    spec = build_spec(foldstat.run("group-by", path, by="state", of="x").build_map())
    tiles = {row["state"]: row for row in collect_rows(spec, "state")}
    assert [tiles[state]["text"] for state in ("NY", "CA", "PR", "TX")] == ["-5", "5", "2", ""]
    assert len({tiles[state]["colour"] for state in ("NY", "CA", "TX")}) == 3
    assert spec["title"]["subtitle"][0] == "Not on the map: AE (7)."


def test_map_tells_suppressed_from_missing_states(tmp_path):
    path = write_csv(tmp_path, "state,x\n" + "OH,0\nOH,1\n" * 50 + "GU,1\n")
    spec = build_spec(foldstat.run("prevalence", path, by="state", of="x").build_map())
    texts = {row["state"]: row["text"] for row in collect_rows(spec, "state")}
    assert [texts[state] for state in ("OH", "GU", "TX")] == ["50.0%", "*", ""]


def test_further_keys_give_several_maps_or_a_refusal(tmp_path):
    path = write_csv(tmp_path, "state,x\n" + "".join(f"OH,{x}\n" for x in range(13)))
    result = foldstat.run("group-by", path, by="state,x", where="x < 3")
    assert len(result.build_map().concat) == 3
    assert foldstat.run("group-by", path, by="state,x").build_map is None
    message = assert_command_fails(2, "group-by --by state,x --map", tmp_path / "x.svg", path)
    assert "at most 12" in message


@pytest.mark.parametrize("command", ["group-by --by x", "group-by", "rows"])
def test_map_without_states_is_refused_before_the_scan(command, tmp_path, monkeypatch):
    monkeypatch.setattr(GroupBy, "prepare", lambda *_: 1 / 0)
    path = write_csv(tmp_path, "x\na\n")
    assert "--map needs" in assert_command_fails(2, command, "--map", tmp_path / "x.svg", path)


@pytest.mark.slow
def test_map_and_chart_are_written_as_pdf_and_svg(tmp_path):
    targets = ["--map", tmp_path / "map.svg", "--plot", tmp_path / "chart.pdf"]
    assert run_command("donor-totals --by state", GIFTS, *targets).status == 0
    assert (tmp_path / "chart.pdf").read_bytes().startswith(b"%PDF")
    assert ">GU<" in (tmp_path / "map.svg").read_text()
