"""Parsing of formatted numbers, cents and dates. Ambiguous text is never guessed."""

import re
from collections.abc import Sequence

import polars as pl

from foldstat.core import arrow
from foldstat.core.errors import InputError
from foldstat.core.missing_values import is_missing
from foldstat.mappers.parsing import scanner

BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
MAX_DOLLARS = 1e11  # So that sums of cents cannot overflow.
AMBIGUOUS_NUMBER_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 and 1.234
UNKNOWN_DECIMAL_MARK = "?"  # The decimal mark of a file in which it could not be detected.

TIME_PATTERN = r"^(?i)([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]m)?$"
_LAST_TWO_DIGIT_YEAR = 2029  # As in Excel: 00 to 29 is 20xx, and 30 to 99 is 19xx.

_DAY_FORMATS = [
    *(
        template.replace("/", separator)
        for template in ("%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%y/%m/%d")
        for separator in "-/."
    ),
    *("%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d, %Y", "%B %d %Y", "%Y%m%d"),
    *("%A, %d %B %Y", "%A, %B %d, %Y", "%A %B %d %Y"),
]
_TIME_SUFFIXES = [
    "",
    " %H:%M:%S%.f",
    "T%H:%M:%S%.f",
    " %H:%M",
    "T%H:%M",
    " %I:%M:%S %p",
    " %I:%M %p",
]
_PERIOD_FORMATS = [
    *("%Y-%m", "%Y/%m", "%m/%Y", "%B %Y", "%B-%Y", "%B-%y", "%Y %B", "%Y%m", "%Y", "%YM%m"),
    *("%Y-Q%q", "%Y Q%q", "Q%q %Y"),  # A space in a format also matches zero spaces.
]
_QUARTER_START_MONTHS = {"Q1": "~01", "Q2": "~04", "Q3": "~07", "Q4": "~10"}
_TIME_ZONE_FORMATS = [
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%d %H:%M:%S%.f%#z",
    "%a %b %d %H:%M:%S %z %Y",
    "%a, %d %b %Y %H:%M:%S %z",
]
# Midnight with a UTC offset denotes its local date, which in UTC might be the previous day.
_IGNORED_SUFFIX_PATTERN = r" (UTC|GMT)$|[T ]00:00(:00(\.0+)?)?[-+]\d\d:?\d\d$"
DATE_FORMATS = [*_DAY_FORMATS, *_PERIOD_FORMATS, *_TIME_ZONE_FORMATS]


def parse_floats(texts: pl.Series, decimal_mark: str = ".") -> pl.Series:
    """Return `texts` as Float64, with null where a text is not a number.

    >>> parse_floats(pl.Series(["$1,234.50", "(5)", " 7 ", "12,5", "x"])).to_list()
    [1234.5, -5.0, 7.0, None, None]
    """
    castable_texts = texts
    # "!" makes the cast fail, which sends the text to `_parse_formatted_number`.
    if decimal_mark == ",":
        castable_texts = texts.str.replace_many([",", "."], [".", "!"])
    elif decimal_mark == UNKNOWN_DECIMAL_MARK:
        castable_texts = texts.str.replace(AMBIGUOUS_NUMBER_PATTERN, "!")
    numbers = castable_texts.cast(pl.Float64, strict=False)
    if numbers.null_count() == texts.null_count():
        return numbers
    failed_indices = (numbers.is_null() & texts.is_not_null()).arg_true()
    failed_texts = texts.gather(failed_indices).to_frame("text")
    reparsed = failed_texts.select(_parse_formatted_number(pl.col("text"), decimal_mark))
    return numbers.scatter(failed_indices, reparsed.to_series())


def _parse_formatted_number(text: pl.Expr, decimal_mark: str) -> pl.Expr:
    """Parse a number with a currency sign, thousands separators, or parentheses for a minus."""
    text = text.str.replace_all(r"^[\s$€£]+|[\s$€£]+$", "").str.replace("−", "-", literal=True)
    text = text.str.replace(r"^\([\s$€£]*([^-+]*)\)$", "-$1").str.replace(r"^([-+])[$€£]", "$1")
    if decimal_mark == UNKNOWN_DECIMAL_MARK:
        is_ambiguous = text.str.contains(AMBIGUOUS_NUMBER_PATTERN)
        return pl.when(~is_ambiguous).then(_parse_formatted_number(text, "."))
    thousands_separator = r"[,'\s]" if decimal_mark == "." else r"[.'\s]"
    is_grouped = text.str.contains(
        rf"^[-+]?[1-9]\d{{0,2}}({thousands_separator}\d{{3}})+(\{decimal_mark}\d*)?$"
    )
    text = pl.when(is_grouped).then(text.str.replace_all(thousands_separator, "")).otherwise(text)
    if decimal_mark == ",":
        text = pl.when(~text.str.contains(".", literal=True)).then(text.str.replace(",", "."))
    return text.cast(pl.Float64, strict=False)


def parse_booleans(texts: pl.Series) -> pl.Series:
    """Return 1.0 for "true" and 0.0 for "false", ignoring case, and null for any other text."""
    normalized = texts.str.strip_chars().str.to_lowercase()
    return normalized.replace_strict(BOOLEAN_VALUES, default=None, return_dtype=pl.Float64)


def replace_decimal_commas(texts: pl.Series) -> pl.Series:
    """Rewrite decimal-comma numbers with a decimal point and no thousands separators.

    >>> replace_decimal_commas(pl.Series(["1,500", "1.234,5", "1.2", None])).to_list()
    ['1.500', '1234.5', '1.2', None]
    """
    replaced = texts.str.replace_many([".", ","], ["", "."])
    return replaced.zip_with(parse_floats(texts, ",").is_not_null(), texts)


def convert_to_cents(dollars: pl.Series) -> pl.Series:
    """Return integer cents, rounding halves away from zero as the decimal text would be rounded.

    >>> convert_to_cents(pl.Series([1.005, 2.675, -0.125, None])).to_list()
    [101, 268, -13, None]
    """
    is_valid = dollars.is_not_null().to_numpy() if dollars.has_nulls() else None
    cents = scanner.round_to_cents(dollars.to_numpy())
    return arrow.wrap_numbers(cents, is_valid).alias(dollars.name)


def divide_exactly(dividend: pl.Expr, divisor: float) -> pl.Expr:
    """Return the correctly rounded quotient.

    Polars multiplies by the reciprocal of `divisor`, so that 35 / 100 != 0.35.
    """

    def divide_series(series: pl.Series) -> pl.Series:
        return pl.Series(series.to_numpy() / divisor, dtype=pl.Float64, nan_to_null=True)

    return dividend.map_batches(divide_series, pl.Float64, is_elementwise=True)


def parse_dates(texts: pl.Series, date_format: str) -> pl.Series:
    """Return datetimes (in UTC if a text has a time zone), with null where `date_format` fails.

    A format without a time of day also accepts each of `_TIME_SUFFIXES`.
    """
    texts = texts.str.strip_chars()
    if "Q%q" in date_format:  # Polars cannot parse quarters, so each becomes its first month.
        texts = texts.str.replace_many(_QUARTER_START_MONTHS, ascii_case_insensitive=True)
        date_format = date_format.replace("Q%q", "~%m")
    if not re.search("%[deFDjs+]", date_format):  # A month or a year: use its first day.
        has_month = re.search("%[mbB]", date_format)
        texts = ("1 " if has_month else "1 1 ") + texts
        date_format = ("%d " if has_month else "%d %m ") + date_format
    dates = pl.repeat(None, len(texts), dtype=pl.Datetime("us"), eager=True)
    may_add_time = not re.search("%[HIRTs+]", date_format) and texts.str.contains(":").any()
    if may_add_time:
        texts = texts.str.replace(_IGNORED_SUFFIX_PATTERN, "")
    for time_suffix in _TIME_SUFFIXES if may_add_time else [""]:
        parsed = texts.str.to_datetime(date_format + time_suffix, time_unit="us", strict=False)
        parsed = parsed.dt.replace_time_zone(None)
        # %Y also accepts two digits, as a year of the first century.
        dates = dates.fill_null(parsed.set(parsed.dt.year() < 1000, None))
        if dates.null_count() == texts.null_count():
            break
    if "%y" in date_format:
        is_too_late = (dates.dt.year() > _LAST_TWO_DIGIT_YEAR).fill_null(False)
        dates = dates.dt.offset_by("-100y").zip_with(is_too_late, dates)
    return dates


def parse_times(texts: pl.Series) -> pl.Series:
    """Return times of day, on a clock of 24 or 12 hours, with null for any other text.

    >>> [str(time) for time in parse_times(pl.Series(["9:30", "12:05:01 am", "25:00"]))]
    ['09:30:00', '00:05:01', 'None']
    """
    texts = texts.str.replace(r"(?i) ?([ap]m)$", " $1")
    formats = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
    attempts = [pl.first().str.to_time(time_format, strict=False) for time_format in formats]
    return texts.to_frame().select_seq(pl.coalesce(attempts)).to_series()


def parse_percentages(texts: pl.Series, decimal_mark: str) -> pl.Series:
    """Return 5.0 for "5%", and null for a nonzero number without the sign: it may be a fraction."""
    numbers = parse_floats(texts.str.replace(r"\s*%(\)?)$", "$1"), decimal_mark)
    return numbers.set((~texts.str.contains("%") & (numbers != 0)).fill_null(False), None)


def infer_date_formats(texts: pl.Series, candidates: Sequence[str] = DATE_FORMATS) -> list[str]:
    """Return the `candidates` that parse the most `texts`, provided that they parse over half."""
    texts = texts.to_frame("text").filter(~is_missing(pl.col("text"))).to_series().unique()
    if not texts.str.contains(r"\d").mean():
        return []
    sample = texts.sort().gather_every(max(1, len(texts) // 20))
    if len(candidates) > 1:
        candidates = [
            candidate
            for candidate in candidates
            if _is_plausible_format(candidate, sample.to_list())
        ]
    likely_formats = [
        candidate
        for candidate in candidates
        if parse_dates(sample, candidate).count() * 2 > len(sample)
    ]
    match_counts = {
        candidate: parse_dates(texts, candidate).count() for candidate in likely_formats
    }
    max_count = max(match_counts.values(), default=0)
    best_formats = [candidate for candidate, count in match_counts.items() if count == max_count]
    naive_formats = [candidate for candidate in best_formats if candidate not in _TIME_ZONE_FORMATS]
    return naive_formats or best_formats


def _is_plausible_format(date_format: str, texts: Sequence[str]) -> bool:
    """Compare the structure of `date_format` and `texts`, since a trial parse takes a few ms."""
    characters = set("".join(texts))
    starts_with_year = [bool(re.match(r"\s*\d{4}", text)) for text in texts]
    if date_format.startswith("%Y") not in starts_with_year:
        return False
    if date_format.startswith("%y") and not all(re.match(r"\s*(\d\d\D){2}\d\d", t) for t in texts):
        return False
    if re.search("%[aAbB]", date_format) and not any(map(str.isalpha, characters)):
        return False
    return set(re.sub("%.", "", date_format)) & set("-/,:M") <= characters


def get_unique_date_format(name: str, formats: Sequence[str]) -> str:
    """Return the single element of `formats`. Otherwise raise InputError about column `name`."""
    if len(formats) == 1:
        return formats[0]
    if formats:
        has_year_first = any(date_format.startswith("%y") for date_format in formats)
        fields = "year, month and day" if has_year_first else "day and month"
        choices = " or ".join(f"--date-format '{date_format}'" for date_format in formats)
        raise InputError(f"{fields} cannot be told apart in {name!r}; give {choices}")
    raise InputError(f"{name!r} does not hold dates in a known form; give --date-format")
