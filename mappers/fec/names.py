"""The normal forms of donors' and employers' names, under which their spellings are equal."""

import polars as pl

NOT_AN_EMPLOYER = "(not an employer)"
_NON_EMPLOYER_PATTERN = (
    r"^\W*(RETIRED|(MY)?SELF(\W*EMPLOYED)?|(NOT|UN)\W*EMPLOYED|NONE|N\W*A|NOT\W*APPLICABLE"
    r"|HOME\W*MAKER|HOUSEWIFE|STUDENT|DISABLED|(INFO(RMATION)?\W*)?REQUESTED(\W*INFO(RMATION)?)?"
    r"(\W*PER\W*BEST\W*EFFORTS?)?)?\W*$"
)
_COMPANY_SUFFIX = "INC|INCORPORATED|LLC|LLP|LLLP|LP|LTD|PLLC|PLC|CORP|CORPORATION"
_LEGAL_SUFFIX = f"{_COMPANY_SUFFIX}|L L C|L L P|L P|LIMITED|(AND )?(CO|COMPANY)|PC|PA|NA"
_GENERATION = "JR|SR|II|III|IV"
_TITLE = (
    "MR|MRS|MS|MISS|DR|THE|HON|HONORABLE|REV|PROF|SEN|REP|GOV|AMB|JUDGE|RABBI"
    "|ADM|CAPT|CDR|COL|GEN|LT|LTC|MAJ|SGT|RET|USN|USAF|USMC"
)
_DEGREE = "MD|PHD|DDS|DMD|DVM|DPM|ESQ|CPA|CFP|CRNA|FACS|JD|MBA|MPH|RN"
_DOTTED_DEGREE = r"\b(M\. ?D|PH\. ?D|D\.D\.S|D\.M\.D|D\.V\.M|C\.P\.A)\b\.?"
_NICKNAME = r""""[^"]*"?|\([^)]*\)?| '[A-Z ]+'( |$)"""
# Most names are in their normal form already, which one of these shows.
_PLAIN_PERSON = r"^[A-Z]+, [A-Z]{2,}$"
_UNUSUAL_ORGANIZATION = rf"[^A-Z0-9 ]|  |^THE | ({_LEGAL_SUFFIX})$"


def normalize_donors(names: pl.Series, is_organization: pl.Series | None = None) -> pl.Series:
    """Return each person's last name, first name and generation, and each organization's name.

    >>> names = ['POE JR, BOB "BUD" A. MD', "O'DOE, J. ANN MRS.", "ROE FARMS, L.L.C.", None]
    >>> normalize_donors(pl.Series(names)).to_list()
    ['POE, BOB JR', 'ODOE, J ANN', 'ROE FARMS', None]
    """
    is_unusual = ~names.str.contains(_PLAIN_PERSON)
    if is_organization is None:
        is_organization = pl.Series([False]).new_from_index(0, len(names))
    indexes = (is_unusual | is_organization).arg_true()
    if not len(indexes):
        return names
    name = pl.col("name")
    # A couple is no one person, so its name stays whole too.
    has_other_form = name.str.contains(rf"^[^,]*$|&| AND |\b({_COMPANY_SUFFIX}|L\.L\.[CP])\b")
    rows = pl.DataFrame({"name": names[indexes], "is_organization": is_organization[indexes]})
    rows = rows.with_columns(pl.col("is_organization") | has_other_form, _remove_accents(name))
    normalized = _normalize_people(rows["name"])
    organization_indexes = rows["is_organization"].arg_true()
    organizations = normalize_organizations(rows["name"][organization_indexes])
    return names.clone().scatter(indexes, normalized.scatter(organization_indexes, organizations))


def normalize_organizations(names: pl.Series) -> pl.Series:
    """Return `names` without punctuation, a leading THE and legal suffixes.

    >>> normalize_organizations(pl.Series(["THE ACME CO., INC.", "A&B", "INC"])).to_list()
    ['ACME', 'A AND B', 'INC']
    """
    indexes = names.str.contains(_UNUSUAL_ORGANIZATION).arg_true()
    if not len(indexes):
        return names
    words = _split_words(
        _remove_accents(pl.first()).str.replace_all(r"[.'’]", "").str.replace_all("&", " AND ")
    )
    core = words.str.replace(rf"( ({_LEGAL_SUFFIX}))+$", "").str.strip_prefix("THE ")
    normalized = names[indexes].to_frame().select(core.replace("", None).fill_null(pl.first()))
    return names.clone().scatter(indexes, normalized.to_series())


def label_non_employers(employers: pl.Series) -> pl.Series:
    """Return `employers` with NOT_AN_EMPLOYER for a blank, RETIRED, SELF-EMPLOYED and the like."""
    is_non_employer = employers.str.contains(_NON_EMPLOYER_PATTERN).fill_null(True)
    return employers.set(is_non_employer, NOT_AN_EMPLOYER)


def normalize_employers(employers: pl.Series) -> pl.Series:
    """Return the normal forms of the output of `label_non_employers`."""
    return normalize_organizations(employers).set(employers == NOT_AN_EMPLOYER, NOT_AN_EMPLOYER)


def _normalize_people(names: pl.Series) -> pl.Series:
    text, last, given, kept = map(pl.col, ("text", "last", "given", "kept"))
    cleaned = text.str.replace_all(f"{_NICKNAME}|{_DOTTED_DEGREE}", " ").str.replace_all("['’]", "")
    # A surname may be spelled like a suffix, so a suffix must follow another word.
    suffix_pattern = rf"[ ,.]({_GENERATION}|{_DEGREE})\b"
    parts = text.str.replace_all(suffix_pattern, " ").str.splitn(",", 2)
    return (
        names.to_frame("text")
        .lazy()
        .select(cleaned.str.replace(",", ", "))
        .select(
            generation=text.str.extract(rf"[ ,.]({_GENERATION})\b"),
            last=parts.struct[0].str.replace_all(r"[^\p{L}\d]+", ""),
            given=_split_words(parts.struct[1]),
        )
        .with_columns(kept=_split_words(given.str.replace_all(rf"\b({_TITLE})\b", "")))
        # An initial keeps the name after it. A title alone is kept: MR and MRS are two people.
        .with_columns(kept.str.extract(r"^(\S \S+|\S+)").fill_null(given))
        .select(pl.concat_str(last + ",", kept, "generation", separator=" ", ignore_nulls=True))
        .collect()
        .to_series()
        .replace("", None)
    )


def _remove_accents(text: pl.Expr) -> pl.Expr:
    return text.str.normalize("NFD").str.replace_all(r"\p{M}+", "")


def _split_words(text: pl.Expr) -> pl.Expr:
    """Return the letters and digits of `text`, with one space between words."""
    return text.str.replace_all(r"[^\p{L}\d]+", " ").str.strip_chars()
