"""The titles and value labels of the variables that have plain names."""

from foldstat.core.column_descriptions import ColumnDescription, Unit
from foldstat.mappers.brfss import catalog
from foldstat.mappers.brfss.codes import INDICATORS, LABELS

TITLES = {
    "state": "State",
    "year": "Year",
    "decade": "Decade",
    "period": "Before or from 2011",
    "interview_year": "Year of the interview",
    "interview_month": "Month of the interview",
    "interview_day": "Day of the interview",
    "file_month": "File month",
    "disposition": "Final disposition",
    "psu": "Primary sampling unit",
    "stratum": "Stratum",
    "weight": "Survey weight",
    "genhlth": "General health",
    "physhlth": "Physically unhealthy days in the past 30",
    "menthlth": "Mentally unhealthy days in the past 30",
    "insured": "Health insurance",
    "exercise": "Exercise in the past 30 days",
    "active": "Leisure-time physical activity",
    "diabetes": "Diabetes",
    "sex": "Sex",
    "education": "Education",
    "income": "Household income",
    "smoked_100": "Having smoked 100 cigarettes",
    "smoker": "Smoking status",
    "race": "Race and ethnicity",
    "age": "Age in years",
    "age_group": "Age group",
    "bmi": "Body mass index",
    "bmi_class": "BMI class",
    "obesity": "Obesity",
    "marital": "Marital status",
    **{name: indicator.title for name, indicator in INDICATORS.items()},
}
_LEVELS = {
    "genhlth": "Excellent; Very good; Good; Fair; Poor",
    "education": "None or kindergarten; Grades 1–8; Grades 9–11; High school graduate; "
    "Some college; College graduate",
    "income": "Under $10,000; $10,000–$14,999; $15,000–$19,999; $20,000–$24,999; "
    "$25,000–$34,999; $35,000–$49,999; $50,000–$74,999; $75,000 or more",
    "smoker": "Smokes every day; Smokes some days; Former smoker; Never smoked",
    "age_group": "18–24; 25–29; 30–34; 35–39; 40–44; 45–49; 50–54; 55–59; 60–64; 65–69; 70–74; "
    "75–79; 80 and over",
    "bmi_class": "Underweight; Normal weight; Overweight; Obesity",
    "marital": "Married; Divorced; Widowed; Separated; Never married; Unmarried couple",
}
_BINARY_NAMES = {"insured", "exercise", "active", "diabetes", "smoked_100", "obesity", *INDICATORS}


def get_value_labels(name: str) -> dict[str, str]:
    """Return the labels of the plain or CDC variable `name`, as `Source.get_value_labels` does."""
    if name in LABELS:
        return {label: label for label in LABELS[name].values()}
    if name in _LEVELS:
        return {str(code): label for code, label in enumerate(_LEVELS[name].split("; "), 1)}
    if name in _BINARY_NAMES:
        return {"0": "No", "1": "Yes"}
    if name in TITLES or name not in catalog.load_entries():
        return {}
    labels = {
        code: codes.label
        for coding in catalog.list_codings(name)
        if not coding.is_numeric
        for codes in coding.list_ranges("category")
        for code in range(codes.low, min(codes.high, codes.low + 100) + 1)
    }
    return {str(code): label or str(code) for code, label in sorted(labels.items())}


def get_description(name: str) -> ColumnDescription:
    """Return how the plain or CDC variable `name` is shown to people."""
    is_listed = name not in TITLES and name in catalog.load_entries()
    title = TITLES.get(name) or (is_listed and catalog.get_variable(name).label) or name
    value_labels = {} if name == "state" else get_value_labels(name)
    if name == "_STATE":
        value_labels = {str(code): state for code, state in LABELS["state"].items()}
    is_year = name in ("year", "decade", "interview_year")
    unit: Unit = "year" if is_year else "identifier" if name in ("psu", "stratum") else ""
    is_ordered = name not in ("state", "_STATE", "race", "sex", "marital")
    return ColumnDescription(title, unit, value_labels, is_ordered)
