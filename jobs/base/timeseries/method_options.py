"""The options that only some forecasting methods take."""

from typing import Any

from foldstat.core.errors import UsageError
from foldstat.core.options import Options
from foldstat.job import option_types
from foldstat.job.base import Job
from foldstat.jobs.base.timeseries import online
from foldstat.jobs.base.timeseries.series_option_types import (
    create_order_parser,
    parse_smoothing_constant,
    parse_step_count,
)
from foldstat.stats.timeseries.methods import METHODS, RESIDUAL_OPTIONS

_ETS_FORMS = [
    error + trend + season for error in "AM" for trend in ("N", "A", "AD") for season in "NAM"
]
_METHOD_OPTIONS: dict[str, dict[str, Any]] = {
    "window": {
        "type": parse_step_count,
        "metavar": "N",
        "help": "the last points to use (default: a season for moving-average, else 5)",
    },
    "alpha": {
        "type": parse_smoothing_constant,
        "metavar": "A",
        "help": "the weight of the newest point or nearest pattern (default: fitted; "
        "time-varying and --live: 0.1; pattern: 0.05)",
    },
    "beta": {
        "type": parse_smoothing_constant,
        "metavar": "B",
        "help": "the weight of the newest slope",
    },
    "gamma": {
        "type": parse_smoothing_constant,
        "metavar": "G",
        "help": "the weight of the newest season",
    },
    "multiplicative": {"action": "store_true", "help": "a season in proportion to the level"},
    "tune": {"action": "store_true", "help": "fit the weights for --horizon steps ahead, not one"},
    "ets": {
        "type": str.upper,
        "choices": _ETS_FORMS,
        "metavar": "FORM",
        "help": "error, trend and season, each A (additive), M (multiplicative) or N (none); "
        "the trend Ad is damped (default: AAN, or AAA with --season)",
    },
    "order": {
        "type": create_order_parser(3),
        "metavar": "P,D,Q",
        "help": "(default: 1,1,1; for --residuals: 1,0,0)",
    },
    "seasonal_order": {
        "type": create_order_parser(3),
        "metavar": "P,D,Q",
        "help": "(default with --season: 0,1,1)",
    },
    "degree": {
        "type": int,
        "choices": range(4),
        "help": "the highest power of time (default: 1 for trend, 0 for lagged)",
    },
    "residuals": {"choices": list(RESIDUAL_OPTIONS), "help": "also forecast what the fit leaves"},
    "lags": {
        "type": parse_step_count,
        "metavar": "N",
        "help": "the last values to regress on (default: 1)",
    },
    "predictors": {
        "type": option_types.parse_names,
        "metavar": "A,B",
        "help": "other columns to regress on",
    },
}
_MAX_LAGS = 60
# The options that an online forecast does not support.
_OFFLINE_OPTIONS = (
    "holdout",
    "season",
    "log",
    "tune",
    "gaps",
    "keep_strays",
    "keep_partial",
    "plot",
)


def add_method_options(job: Job) -> None:
    for name, settings in _METHOD_OPTIONS.items():
        method_names = ", ".join(
            method_name for method_name, method in METHODS.items() if name in method.options.split()
        )
        arguments: dict[str, Any] = settings | {"help": f"{method_names}: {settings['help']}"}
        job.option(_format_flag(name), affects_state=name == "predictors", **arguments)


def is_online(options: Options) -> bool:
    """Return whether the forecast is updated incrementally on a stream, instead of refitted."""
    return bool(options.live and not options.live_window and options.method in online.METHODS)


def is_seasonal(options: Options) -> bool:
    """Return whether the method, as `options` configure it, has a seasonal component."""
    match options.method:
        case "ets" if options.ets:
            return not options.ets.endswith("N")
        case "arima" if options.seasonal_order:
            return any(options.seasonal_order)
        case "moving-average":
            return bool(options.season and not options.window)
        case "ets" | "arima" | "trend" | "auto":
            return bool(options.season)
    return options.method in ("seasonal-naive", "holt-winters")


def validate_method_options(options: Options) -> None:
    """Raise UsageError for an option that the method would ignore, or a value out of its range."""
    supported_names = METHODS[options.method].options.split()
    if "residuals" in supported_names and options.residuals:
        supported_names.append(RESIDUAL_OPTIONS[options.residuals])
    for name in _METHOD_OPTIONS:
        if name not in supported_names and _is_set(getattr(options, name)):
            raise UsageError(f"{_format_flag(name)} does not apply to --method {options.method}")
    constant_names = {"alpha", "beta", "gamma"}.intersection(supported_names)
    if options.tune and all(_is_set(getattr(options, name)) for name in constant_names):
        raise UsageError("--tune has no weight left to fit")
    if options.season == 1:
        raise UsageError("--season must be at least 2")
    if options.season and not options.holdout and not is_seasonal(options):
        raise UsageError(f"--season does not apply to --method {options.method} as given")
    if (options.lags or 0) > _MAX_LAGS:
        raise UsageError(f"--lags: the limit is {_MAX_LAGS}")
    if options.alpha in (0, 1) and options.method in ("time-varying", "pattern"):
        raise UsageError(f"--alpha must be between 0 and 1 for --method {options.method}")
    if is_online(options):
        _validate_online_options(options)
    elif options.on_change:
        methods = ", ".join(online.METHODS)
        raise UsageError(f"--on-change is for --live with no window, and the methods {methods}")


def _validate_online_options(options: Options) -> None:
    for name in _OFFLINE_OPTIONS:
        if _is_set(getattr(options, name)):
            raise UsageError(f"{_format_flag(name)} with --live needs --live-window")
    if options.alpha == 0:
        raise UsageError("--alpha 0 would never move a running forecast")


def _is_set(value: Any) -> bool:
    return value is not None and value is not False


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")
