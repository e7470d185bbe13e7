"""Captions, headlines and labels must state what the figures mean."""

import html
import re

import pytest
from helpers import SAMPLES, assert_command_fails, get_table_rows, run_command

BRFSS = SAMPLES / "brfss" / "LLCP2016.ASC.gz"
GIFTS = SAMPLES / "fec" / "itcont.txt"
SERVICES = SAMPLES / "medicare" / "services_2023.csv"


@pytest.fixture
def render_text(tmp_path, monkeypatch):
    """Return a function that runs a command and returns the text of its report or figure.

    A figure is its Vega-Lite specification, since rendering it takes a second.
    """
    monkeypatch.setattr("foldstat.output.images.render_svg", lambda spec: html.escape(str(spec)))
    monkeypatch.setattr(
        "foldstat.output.images.render_chart",
        lambda chart, _: html.escape(str(chart.to_dict(validate=False))).encode(),
    )

    def render(command, *paths, flag="-o"):
        target = tmp_path / ("out.html" if flag == "-o" else "out.svg")
        outcome = run_command(command, *paths, flag, target)
        assert outcome.status == 0 and "warning" not in outcome.err, outcome.err
        text = html.unescape(re.sub(r"<[^>]*>", " ", target.read_text()))
        return " ".join(text.replace("', '", " ").split())

    return render


def print_table(command, *paths):
    outcome = run_command(command, *paths, "--format", "table")
    assert outcome.status == 0, outcome.err
    return outcome.out


def write_csv(directory, text, name="input.csv"):
    path = directory / name
    path.write_text(text.replace(" ", "\n") + "\n")
    return path


def test_period_has_only_the_years_of_used_rows(render_text, tmp_path):
    rows = [f"{year},19,1,{year}00000{sex},10,{sex},2" for year in (2015, 2016) for sex in (1, 2)]
    path = write_csv(tmp_path, "IYEAR,_STATE,_STSTR,_PSU,_LLCPWT,SEX,_RFBMI5 " + " ".join(rows))
    command = "brfss-prevalence --of 'sex = sex' --by sex"
    assert "2015-2016" in render_text(command, path, flag="--plot")
    text = render_text(f"{command} --where 'year = 2016'", path, flag="--plot")
    assert "2016" in text and "2015" not in text


@pytest.mark.parametrize("flag", ["--map", "--plot"])
def test_captions_name_real_dollars_and_weights(render_text, flag):
    command = "medicare-percentiles --by state --real-dollars 2020 --weight services"
    text = render_text(command, SERVICES, flag=flag)
    assert "in 2020 dollars" in text and text.count("Weighted by services.") == 1


@pytest.mark.parametrize(
    ("keys", "flag"), [("state", "--map"), ("state", "--plot"), ("year", "--plot")]
)
def test_unreliable_estimates_are_marked(render_text, keys, flag):
    command = f"brfss-prevalence --of diabetes --by {keys} --where 'age = 40' --no-suppress"
    text = render_text(f"{command} --unweighted", BRFSS.parent, flag=flag)
    assert "† Unreliable" in text and text.count("†") > 1 and "Unweighted" in text


def test_prevalence_chart_has_no_note_on_totals(render_text):
    text = render_text("brfss-prevalence --of diabetes --by sex", BRFSS.parent, flag="--plot")
    assert "survey's weights" in text.replace("\\", "") and "yearly averages" not in text


def test_percentiles_report_gives_group_sizes(render_text, tmp_path):
    path = write_csv(tmp_path, "key,x k0,0 " + " ".join(f"k{index},{index}" for index in range(70)))
    text = render_text("percentiles --of x --by key", path)
    assert "The 60 groups with the most rows, of 70." in text
    assert "Highest median 69 k69, n = 1 Lowest median 0 k0, n = 2" in text


@pytest.mark.parametrize(
    ("options", "title"),
    [
        ("--of bmi", "Mean of bmi"),
        ("--of amount", "Sum of amount"),
        ("--of bmi --stats n,sum", "Sum of bmi"),
        ("--of bmi --top 1", "Sum of bmi"),
        ("--of amount --stats n,mean", "Mean of amount"),
        ("--of bmi --stats n --levels 25,50", "Median of bmi"),
        ("--distinct bmi", "Distinct values of bmi"),
    ],
)
def test_group_by_leads_with_the_requested_statistic(render_text, tmp_path, options, title):
    path = write_csv(tmp_path, "key,bmi,amount a,20,1 a,30,2 b,22,3")
    assert f"{title} by key" in render_text(f"group-by --by key {options}", path, flag="--plot")


def test_mean_of_an_ordinal_variable_is_a_mean_of_codes(render_text):
    text = render_text("group-by --by state --of income --stats mean", BRFSS, flag="--map")
    assert "Mean of household income codes by state" in text and "1 (Under" in text


def test_caption_names_the_direction(render_text):
    command = "group-by --by state --direction received"
    text = render_text(command, SAMPLES / "fec" / "itoth.txt", flag="--plot")
    assert "payments that filers received" in text


@pytest.mark.parametrize(
    ("command", "threshold"),
    [
        ("donor-totals --min-total 1000", "$1,000"),
        ("percentiles --of amount --min-rows 3", "3 rows"),
    ],
)
def test_map_names_the_threshold(render_text, command, threshold):
    text = render_text(f"{command} --by state", GIFTS, flag="--map")
    assert f"at least {threshold}" in text and "Below the minimum" in text


def test_provider_figures_say_which_rows_they_show(render_text):
    command = "medicare-providers --by state --rank provider --top"
    text = render_text(f"{command} 1", SERVICES, flag="--map")
    assert "The top provider, ranked by" in text and "Total of the top provider" in text
    assert "No data" in text
    assert "The 25 largest of" in render_text(f"{command} 50", SERVICES, flag="--plot")


def test_glm_qualifies_its_ratios(render_text):
    formula = "diabetes ~ obesity * sex + age + income"
    text = render_text(f"glm --family logit --confidence 0.9 --formula '{formula}'", BRFSS)
    assert "Conditional odds ratio: Obesity · Yes vs. No" in text
    assert re.search(r"90% CI [\d.]+ to", text) and "90% CI low" in text
    assert "Age in years, per unit" in text and "Household income, per category" in text


def test_glm_tables_have_labels_and_percents():
    command = "glm --family poisson --formula 'diabetes ~ obesity + C(income)' --margins obesity"
    text = print_table(command, BRFSS)
    assert "Household income[$10,000–$14,999]" in text
    assert re.search(r"Obesity +Yes +[\d.]+%", text.partition("Margins")[2])


def test_donor_totals_are_in_time_order_for_people_only():
    months = re.findall(r"^ *(\d{4}-\d\d) ", print_table("donor-totals --by month", GIFTS), re.M)
    assert len(months) > 2 and months == sorted(months)
    nets = [row["net"] for row in get_table_rows("donor-totals --by month", GIFTS)]
    assert nets == sorted(nets, reverse=True)
    days = re.findall(r"(\w+)day ", print_table("donor-totals --by weekday(date)", GIFTS))
    assert days == ["Week", "Mon", "Tues", "Wednes", "Thurs", "Fri", "Satur", "Sun"]


def test_crosstab_grid_has_the_labels_and_order_of_the_cells():
    cells, _, grid = print_table("crosstab --by race,genhlth", BRFSS).partition("Grid")
    assert re.search("General health: Excellent +General health: Very good", grid)
    races = [re.findall(r"^ ?(\w+)", text, re.M) for text in (cells, grid)]
    expected = list(dict.fromkeys(races[0][2:]))[:3]
    assert list(dict.fromkeys(races[1][1:]))[:3] == expected


def test_recorded_command_loses_only_the_directories_of_files(render_text):
    where = "name != '/news/politics/a'"
    text = render_text(f'rows --where "{where}" --committees', GIFTS.with_name("cm.txt"), GIFTS)
    assert f'--where "{where}"' in text and "--committees cm.txt" in text
    assert str(SAMPLES) not in text


def test_join_names_both_inputs(render_text, tmp_path):
    paths = [write_csv(tmp_path, "key,x a,1", name) for name in ("left.csv", "right.csv")]
    text = render_text("join --on key", *paths)
    assert "Source: left.csv, right.csv." in text and "Left rows 1" in text
    assert "right.csv" in text.rpartition("Inputs")[2]


def test_map_of_an_empty_result_says_that_no_row_matched(tmp_path):
    command = "donor-totals --by state --where 'amount > 1e9' --map"
    assert "no row matched" in assert_command_fails(2, command, tmp_path / "map.svg", GIFTS)


def test_estimate_and_limits_share_their_decimals():
    text = print_table("regression --formula 'bmi ~ age + C(income)'", BRFSS)
    rows = [
        line.split() for line in text.splitlines() if re.match(" ?(Intercept|age|income)", line)
    ]
    assert rows
    for row in rows[:9]:
        assert len({len(row[index].partition(".")[2]) for index in (1, -2, -1)}) == 1, row


def test_organization_has_a_blank_first_name(tmp_path):
    path = tmp_path / SERVICES.name
    path.write_text(re.sub(r"(?m)^(\d+,\w+),\w+", r"\1,", SERVICES.read_text()))
    text = print_table("medicare-outliers --min-peers 2", path)
    assert "First name" in text and "(unknown)" not in text
