"""The synthetic insurance policies and the helpers shared by the tests of the model jobs."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from helpers import SAMPLES, get_json_result
from pytest import approx

PATH = SAMPLES / "tables" / "policies.csv"
DATA = pd.read_csv(PATH)
TERMS = "region + age + score"  # In the order in which statsmodels lists them.
X = smf.ols(f"spend ~ {TERMS}", DATA).exog
SPEND = f"regression --formula 'spend ~ {TERMS}'"
OFFERED = "--treatment 'offered ~ age + score'"


def run_on_policies(command, *extra_args):
    return get_json_result(command, PATH, "--block-bytes", 30000, *extra_args)


def get_column(output, name="estimate", table_name="coefficients"):
    return np.array([row[name] for row in output["tables"][table_name]])


def encode_csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False).encode()


def assert_fit_matches(output, fit, tolerance=1e-6):
    assert get_column(output) == approx(np.asarray(fit.params), tolerance)
    assert get_column(output, "std_error") == approx(np.asarray(fit.bse), tolerance)


def compute_survey_errors(influence, rows=DATA):
    """Return design-based standard errors, with branches as PSUs and districts as strata."""
    totals = pd.DataFrame(influence, rows.index).reindex(DATA.index, fill_value=0)
    totals = totals.groupby([DATA.district, DATA.branch]).sum()
    return np.sqrt(
        sum(
            len(branch_totals) * branch_totals.var()
            for _, branch_totals in totals.groupby("district")
        )
    ).values
