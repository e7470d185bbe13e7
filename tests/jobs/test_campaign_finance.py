"""Donor identity, memo duplicates, recipients, limits and outside spending, on made-up rows."""

import pytest
from fec_files import (
    CHALLENGER,
    HOUSE,
    JOINT_FUND,
    NATIONAL_PARTY,
    PAC,
    SECOND_ACCOUNT,
    SENATE,
    SENATOR,
    STATE_PARTY,
    SUPER_PAC,
    write_masters,
    write_transactions,
)
from helpers import assert_command_fails, get_json_result, get_table_rows, run_command

FIRM = {"entity": "ORG", "name": "VEXLY & TARN LLP", "employer": "", "amount": 1000}


@pytest.fixture
def write_gifts(tmp_path):
    write_masters(tmp_path)
    return lambda *rows: write_transactions(tmp_path / "itcont.txt", *rows)


def list_values(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


@pytest.mark.parametrize(
    ("names", "donor_count"),
    [
        (["VEXLY, ORA", "VEXLY, ORA B. DR.", 'VEXLY, ORA "ORI"', "VEXLY MD, ORA", "Vexly,Ora"], 1),
        (["O'TARN-VEX, OSK", "OTARN VEX, OSK (OZ) PH.D.", "O'TÁRN-VEX, MR. OSK"], 1),
        (["TARN, OSK JR.", "TARN JR, OSK", "TARN, JR., OSK A"], 1),
        (["TARN, OSK", "TARN, OSK JR", "TARN, OSK III", "TARN, OSKAR"], 4),
        (["TARN, J. OSK", "TARN, J OSK B", "TARN, J. MIRA", "TARN, J"], 3),
        (["TARN, MR.", "TARN, MRS.", "TARN, OSK & MIRA", "TARN, OSK"], 4),
        (["TARN, VEXLY & SONS, INC.", "TARN, VEXLY AND SONS", "TARN, VEXLY HOLDINGS LLC"], 2),
    ],
)
def test_spellings_of_a_donor_merge(names, donor_count, write_gifts):
    path = write_gifts(*({"name": name} for name in names))
    assert len(get_table_rows("donor-totals", path)) == donor_count
    assert get_table_rows("group-by --distinct donor", path)[0]["distinct"] == donor_count
    assert len(get_table_rows("donor-totals --by name,zip", path)) == len(names)


def test_the_spelling_with_most_money_is_shown_in_every_group(write_gifts):
    path = write_gifts(
        {"name": "VEXLY, ORA B.", "amount": 500},
        {"date": "04012024"},
        {"zip": "43215"},
        {"entity": "ORG", "name": "VEXLY, ORA TRUST"},
    )
    tables = get_json_result("donor-totals --by donor,month", path)["tables"]
    assert list_values(tables["totals"], "name", "zip", "net") == [
        ("VEXLY, ORA B.", "19901", 500),
        ("VEXLY, ORA", "43215", 100),
        ("VEXLY, ORA B.", "19901", 100),
        ("VEXLY, ORA TRUST", "19901", 100),
    ]
    spellings = list_values(tables["spellings"], "shown_as", "spelling", "net")
    assert spellings == [
        ("VEXLY, ORA B.", "VEXLY, ORA B.", 500),
        ("VEXLY, ORA B.", "VEXLY, ORA", 100),
    ]


def test_aliases_merge_what_no_rule_can(write_gifts, tmp_path):
    employers = ["KILNWORKS, INC.", "THE KILNWORKS CO", "KW POTTERY LLC", "KW"]
    path = write_gifts(*({"employer": employer} for employer in employers), {"name": "VEXLY, O"})
    (aliases := tmp_path / "aliases.csv").write_text(
        "column,from,to\nemployer,kw,KW Pottery\nemployer,KW Pottery,Kilnworks\n"
        'name,"Vexly, O","Vexly, Ora"\n'
    )
    for job in ("donor-totals", "group-by"):
        assert len(get_table_rows(f"{job} --by employer", path)) == 3
        rows = get_table_rows(f"{job} --by employer --aliases", aliases, path)
        assert list_values(rows, "employer") == [("KILNWORKS",)]
    assert list_values(get_table_rows("donor-totals --aliases", aliases, path), "net") == [(500,)]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("employer,A,B\nemployer,B Inc,A", "cycle"),
        ("state,A,B", "no column 'state'"),
        ("employer,A,B\nemployer,A,C", "two different aliases"),
        ("name,Vexly, O,Vexly, Ora", "quote a name"),
    ],
)
def test_invalid_aliases_are_refused(lines, cause, write_gifts, tmp_path):
    (aliases := tmp_path / "aliases.csv").write_text(f"column,from,to\n{lines}\n")
    assert cause in assert_command_fails(65, "donor-totals --aliases", aliases, write_gifts({}))


@pytest.mark.parametrize(
    ("memo", "is_duplicate"),
    [
        ({}, True),
        ({"date": "03092024", "transaction": "A1.0"}, True),
        ({"date": "03092024", "memo_text": "VEXLY AND TARN"}, True),
        ({"date": "03092024", "memo_text": "PARTNERSHIP ATTRIBUTION"}, True),
        ({"date": "03092024"}, False),
        ({"filing": "78"}, False),
        ({"amount": 5000}, False),
        ({"memo_text": "REDESIGNATION FROM PRIMARY"}, False),
    ],
)
@pytest.mark.parametrize("options", ["", "--block-bytes 100"])
def test_a_partners_memo_counts_once(memo, is_duplicate, options, write_gifts):
    memo = {"memo": "X", "amount": 1000} | memo
    path = write_gifts(FIRM | {"transaction": "A1"}, {"name": "TARN, OSK", "amount": 7}, memo)
    result = get_json_result(f"donor-totals --by committee {options}", path)
    net = 1007 + (0 if is_duplicate else memo["amount"])
    assert result["tables"]["totals"][0]["net"] == result["summary"]["net"] == net
    assert result["summary"]["memo_duplicates"] == (1000 if is_duplicate else 0)
    # The partner's own total does not hold the partnership's payment.
    donors = get_json_result(f"donor-totals {options}", path)
    assert (len(donors["tables"]["totals"]), donors["summary"]["net"]) == (3, net)


JOINT_SHARE = {"memo": "X", "memo_text": "JFC ATTRIB: QUILL"}


def test_a_joint_share_counts_only_in_its_recipients_total(write_gifts):
    path = write_gifts({"committee": JOINT_FUND}, JOINT_SHARE | {"committee": STATE_PARTY})
    assert list_values(get_table_rows("donor-totals", path), "net", "count") == [(100, 1)]
    assert get_table_rows("group-by --of amount", path)[0]["sum"] == 100
    result = get_json_result("donor-totals --by committee", path)
    assert (len(result["tables"]["totals"]), result["summary"]["net"]) == (2, 100)


@pytest.mark.parametrize(
    ("selection", "net"),
    [
        (["--recipient", STATE_PARTY], 100),
        (["--recipient", STATE_PARTY, "--recipient", PAC], 600),
        (["--recipient", STATE_PARTY, "--recipient", JOINT_FUND], 100),
        (["--where", f"committee = '{STATE_PARTY}'"], 100),
        (["--where", f"committee in ('{STATE_PARTY}') and (zip is not null or amount > 0)"], 100),
        (["--where", f"committee = '{STATE_PARTY}' or amount = 100"], 100),
        (["--where", "candidate = 'no candidate'"], 600),
    ],
)
def test_a_joint_share_counts_unless_the_gift_is_selected_too(selection, net, write_gifts):
    share = JOINT_SHARE | {"committee": STATE_PARTY}
    path = write_gifts({"committee": JOINT_FUND}, share, {"committee": PAC, "amount": 500})
    assert get_json_result("donor-totals", *selection, path)["summary"]["net"] == net
    assert get_table_rows("group-by --of amount", *selection, path)[0]["sum"] == net


def test_a_joint_share_counts_for_a_candidate_but_not_beside_its_gift(write_gifts):
    shares = [JOINT_SHARE | {"committee": committee} for committee in (SENATE, STATE_PARTY)]
    path = write_gifts({"committee": JOINT_FUND, "amount": 200}, *shares)
    expected = {SENATOR: 100, "no candidate": 200}
    for command, column in {"donor-totals": "net", "group-by --of amount": "sum"}.items():
        rows = get_table_rows(f"{command} --by candidate", path)
        assert dict(list_values(rows, "candidate", column)) == expected
    options = """--where "committee_name like '%STATE%'" """
    assert get_json_result(f"donor-totals {options}", path)["summary"]["net"] == 100


@pytest.mark.parametrize("options", ["", "--by name,zip", "--by name"])
def test_a_joint_share_counts_for_a_donor_whose_gift_is_absent(options, write_gifts):
    share = JOINT_SHARE | {"amount": 900}
    gift = {"committee": JOINT_FUND, "name": "TARN, OSK B.", "amount": 900}
    path = write_gifts({}, share, gift, share | {"name": "TARN, OSK"})
    rows = get_table_rows(f"donor-totals {options}", path)
    assert list_values(rows, "name", "net") == [("VEXLY, ORA", 1000), ("TARN, OSK B.", 900)]
    rows = get_table_rows(f"""donor-totals {options} --where "name like 'VEXLY%'" """, path)
    assert list_values(rows, "net") == [(1000,)]


def test_a_negative_condition_does_not_change_the_rules(write_gifts):
    memo = {"memo": "X", "memo_text": "PARTNERSHIP ATTRIBUTION", "amount": 1000}
    path = write_gifts(FIRM, memo, {"type": "22Y"})
    where = "employer is not null and type <> '10'"
    rows = get_table_rows("group-by --derive k=amount/100 --of k --where", where, path)
    assert list_values(rows, "sum", "mean") == [(9, 10)]


def test_a_condition_matches_any_spelling(write_gifts):
    path = write_gifts({"name": "VEXLY, ORA B.", "employer": "KILNWORKS, INC."}, {}, FIRM)
    for where in (
        "employer = 'KILNWORKS, INC.'",
        "employer in ('Kilnworks LLC', 'RETIRED')",
        "not employer <> 'THE KILNWORKS'",
        "donor = 'VEXLY, ORA B. 19901'",
    ):
        assert len(get_table_rows("rows --where", where, path)) == 2


@pytest.mark.parametrize("options", ["", "-r inline", "--state-dir {}/.states"])
def test_files_that_share_records_are_refused(options, tmp_path):
    rows = [{"sub_id": 4 * 10**18 + 7 * serial} for serial in range(9000)]
    first = write_transactions(tmp_path / "a.txt", *rows[:8900])
    second = write_transactions(tmp_path / "b.txt", *rows[8900:])
    third = write_transactions(tmp_path / "c.txt", *rows[8800:8900])
    command = f"group-by {options.format(tmp_path)}"
    assert get_table_rows(command, first)[0]["n"] == 8900
    assert get_table_rows(command, first, second)[0]["n"] == 9000
    assert f"{first} and {third} both hold" in assert_command_fails(65, command, first, third)


def test_refunds_are_only_in_the_sum(write_gifts):
    path = write_gifts({}, {"amount": 900}, {"type": "22Y"}, {"type": "22Y", "state": "OH"})
    rows = get_table_rows("group-by --by state --of amount --levels 50", path)
    assert list_values(rows, "sum", "mean", "min", "p50", "share_of_sum") == [
        (900, 500, 100, 500, 1.125),
        (-100, None, None, None, -0.125),
    ]
    assert get_table_rows("percentiles --of amount --levels 0", path) == [{"n": 2, "p0": 100}]
    assert get_json_result("histogram --of amount", path)["summary"]["n"] == 2
    assert get_table_rows("describe --vars amount", path)[0]["mean"] == 500
    assert get_table_rows("group-by --of amount --where 'refund = 1'", path)[0]["mean"] == -100


def test_a_candidate_is_their_own_committees_and_shares(write_gifts, tmp_path):
    committees = (SENATE, SECOND_ACCOUNT, JOINT_FUND, HOUSE)
    path = write_gifts(*({"committee": committee} for committee in committees))
    result = get_json_result("donor-totals --recipient 'mira quill'", path)
    assert result["summary"]["net"] == 200
    assert any("--joint" in note for note in result["notes"])
    shares = [{"type": "15J", "memo": "X", "name": "VEXLY, ORA B", "amount": 40}]
    write_transactions(tmp_path / "itoth.txt", *shares, shares[0] | {"committee": HOUSE})
    rows = get_table_rows(f"donor-totals --recipient {SENATOR.lower()}", path)
    assert list_values(rows, "net", "count", "joint_share") == [(240, 3, 40)]
    result = get_json_result("rows --recipient 'mira quill'", path)
    assert result["rows"]["used"] == 2 and "donor-totals adds them" in " ".join(result["notes"])
    rows = get_table_rows(
        f"donor-totals --by candidate --recipient {SENATOR} --recipient tarn", path
    )
    assert list_values(rows, "net") == [(240,), (140,)]
    other_cycle = (tmp_path / "itoth.txt").rename(tmp_path / "oth20.txt")
    command = f"donor-totals --recipient {SENATOR} --joint"
    assert "cycles (2024)" in assert_command_fails(2, command, other_cycle, path)
    message = assert_command_fails(2, "donor-totals --recipient quill", path)
    assert SENATOR in message and JOINT_FUND in message and SENATE not in message
    assert "fec-search" in assert_command_fails(2, "donor-totals --recipient nobody", path)


def test_search_lists_candidates_first(write_gifts, tmp_path):
    rows = get_table_rows("fec-search quil", tmp_path)
    assert list_values(rows, "id") == [(SENATOR,), (SENATE,), (JOINT_FUND,)]
    assert run_command("fec-search quill --committees", tmp_path / "cm.txt").out.count("\n") == 3


def test_each_cycle_uses_its_own_master_files(tmp_path):
    for suffix, party in (("22", "IND"), ("24", "DEM")):
        write_masters(tmp_path, suffix, party)
        write_transactions(tmp_path / f"indiv{suffix}.txt", {}, {"committee": "C00999999"})
    result = get_json_result("donor-totals --by cycle,party", tmp_path / "indiv*")
    rows = [row for row in result["tables"]["totals"] if row["party"] != "no party"]
    assert list_values(rows, "cycle", "party") == [(2022, "IND"), (2024, "DEM")]
    assert result["summary"]["unknown_committees"] == 200
    assert "cm22.txt" in " ".join(result["notes"])


def test_a_changed_master_file_beside_the_input_is_read_again(write_gifts, tmp_path):
    command = f"donor-totals --by party --state-dir {tmp_path}/.states"
    path = write_gifts({})
    assert get_table_rows(command, path)[0]["party"] == "DEM"
    write_masters(tmp_path, senator_party="GRE")
    assert get_table_rows(command, path)[0]["party"] == "GRE"


def test_new_columns_and_derived_keys(write_gifts):
    path = write_gifts({"amount": 200}, {"amount": 2000, "state": "OH", "election": "G2024"})
    by = "size,in_state,election,year,office,designation,large"
    rows = get_table_rows(f"donor-totals --by {by} --derive 'large=amount > 500'", path)
    assert list_values(rows, *by.split(",")) == [
        ("$2,000 and over", 0, "G2024", 2024, "S", "P", True),
        ("$200 and under", 1, "P2024", 2024, "S", "P", False),
    ]
    assert len(get_table_rows("group-by --by city", path)) == 2


def test_unitemized_money_can_reverse_a_ranking(write_gifts, tmp_path):
    share = JOINT_SHARE | {"committee": STATE_PARTY}
    path = write_gifts({"committee": PAC, "amount": 900}, {"committee": STATE_PARTY}, share)
    totals = {PAC: 1000, STATE_PARTY: 5000.25, SUPER_PAC: 2000}
    lines = [f"{committee}|N|Q|U|Q|0|0|{total}" + "|0" * 19 for committee, total in totals.items()]
    (summary := tmp_path / "webk24.txt").write_text("\n".join(lines))
    rows = get_table_rows("donor-totals --by committee --summary", summary, path)
    assert list_values(rows, "committee_name", "unitemized", "total") == [
        ("A STATE PARTY", 4900.25, 5100.25),
        ("KILN ACTION", 2000, 2000),
        ("POTTERS PAC", 100, 1000),
    ]
    assert "--by committee" in assert_command_fails(
        2, "donor-totals --by candidate --summary", summary, path
    )


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([{"amount": 3300}, {"amount": 3300, "election": "G2024"}], []),
        (
            [{"amount": 3000}, {"amount": 400, "committee": SECOND_ACCOUNT, "election": "P"}],
            [(3300, 100)],
        ),
        ([{"amount": 3400}, {"type": "22Y", "election": "G2024"}], []),
        (
            [
                {"amount": 3400},
                {"amount": 3500, "election": "G2024"},
                {"type": "22Y", "amount": 250, "election": "O2024"},
            ],
            [(3300, 50)],
        ),
        ([{"amount": 9000, "entity": "CAN"}], []),
        ([{"amount": 6000, "committee": PAC, "type": "15E", "other": HOUSE}], []),
        (
            [{}, {}, {"amount": 40_000, "committee": NATIONAL_PARTY, "date": "12012022"}],
            [(36_500, 3500)],
        ),
        ([{"amount": 5001, "committee": PAC}, {"committee": PAC, "date": "12012023"}], [(5000, 1)]),
        ([{"amount": 10**6, "committee": committee} for committee in (SUPER_PAC, JOINT_FUND)], []),
        ([{"amount": 10_500, "committee": STATE_PARTY}], [(10_000, 500)]),
        (
            [
                {"amount": 41_300, "committee": NATIONAL_PARTY},
                {"amount": 124_000, "committee": NATIONAL_PARTY, "type": "32"},
            ],
            [(123_900, 100)],
        ),
    ],
)
def test_limits_depend_on_the_recipient(rows, expected, write_gifts):
    result = get_json_result("over-limit", write_gifts(*rows))
    assert list_values(result["tables"]["leads"], "limit", "excess") == expected
    assert all(row["filings"].endswith("/77/") for row in result["tables"]["leads"])
    assert "leads to check" in result["notes"][0]


def test_a_cycle_without_known_limits_is_refused(write_gifts):
    assert "2008 cycle" in assert_command_fails(65, "over-limit", write_gifts({"date": "03012008"}))


def test_outside_spending_is_by_candidate_or_spender(write_gifts, tmp_path):
    spending = {"committee": SUPER_PAC, "entity": "ORG", "other": SENATOR, "type": "24E"}
    rows = [{}, {"memo": "X"}, {"type": "24A", "other": CHALLENGER, "amount": 70}]
    rows += [{"type": "24C", "committee": STATE_PARTY, "other": SENATE, "amount": 5}]
    path = write_transactions(tmp_path / "itoth.txt", *(spending | row for row in rows))
    table = get_table_rows("outside-spending", path)
    assert list_values(table, "candidate_name", "support", "oppose", "coordinated") == [
        ("QUILL, MIRA", 100, 0, 5),
        ("TARN, OSK", 0, 70, 0),
    ]
    table = get_table_rows("outside-spending --by spender --recipient tarn", path)
    assert list_values(table, "spender_name", "total") == [("KILN ACTION", 70)]


def test_overlap_lists_each_amount(write_gifts):
    path = write_gifts(
        {"name": "VEXLY, ORA B"}, {"committee": HOUSE, "amount": 30}, {"name": "TARN, OSK"}
    )
    rows = get_table_rows(f"donor-overlap --recipient {SENATOR} --recipient {HOUSE}", path)
    assert rows == [{"name": "VEXLY, ORA B", "zip": "19901", SENATOR: 100, HOUSE: 30, "total": 130}]


@pytest.mark.parametrize("options", ["", "--block-bytes 8"])
def test_rows_are_sorted_as_values_with_ties_in_order(options, tmp_path):
    (path := tmp_path / "input.csv").write_text("k,v\na,9\nb,100\nc,\nd,9\ne,20\n")
    expected_keys = {"--sort v": "beadc", "--sort v --top 3": "bea", "--top 2": "ab"}
    for selection, keys in (expected_keys | {"--sort v --ascending --top 2": "ad"}).items():
        rows = get_table_rows(f"rows {selection} {options}", path)
        assert "".join(row["k"] for row in rows) == keys


def test_the_websites_export_is_explained():
    data = b"committee_id,contributor_name,contribution_receipt_amount,memo_code\nC00000001,A,5,\n"
    command = assert_command_fails(65, "donor-totals", stdin=data).partition("as in: foldstat ")[2]
    assert get_table_rows(command.replace("FILE", "-"), stdin=data)[0]["sum"] == 5
