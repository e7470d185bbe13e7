"""The retry policy of EMR calls, with which a run survives a network outage on the launcher."""

# The methods inherited from mrjob have no types.
# mypy: allow-untyped-calls

import logging
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config
from mrjob.emr import EMRJobRunner

from foldstat.runners import mrjob_internals
from foldstat.runners.cluster import AWS_CREDENTIAL_OPTIONS

log = logging.getLogger(__name__)

# Ten minutes in all, which is less than the default idle timeout of a cluster.
RETRY_DELAYS_SECONDS: tuple[float, ...] = (1, 2, 4, 8, 15, *[30] * 19)
# These have no idempotency token, so a repeated request would start a second cluster or step.
_NON_IDEMPOTENT_OPERATIONS = ("RunJobFlow", "AddJobFlowSteps")
_UNSENT_REQUEST_ERRORS = (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError)
_CONNECTION_ERRORS = (exceptions.ConnectionError, exceptions.HTTPClientError)


class RetryingEmrJobRunner(EMRJobRunner):
    """mrjob's EMR runner, with a client that retries by `choose_retry_delay` alone."""

    def make_emr_client(self) -> Any:
        return self._emr_client

    def create_client(self, service: str, config: Config | None = None) -> Any:
        """Return a boto3 client. The fallback region serves STS and IAM, which are global."""
        options = mrjob_internals.get_resolved_options(self)
        credentials = {name: options[name] for name in AWS_CREDENTIAL_OPTIONS}
        endpoint = mrjob_internals.normalize_endpoint_url(options.get(f"{service}_endpoint"))
        session = boto3.Session(**credentials, region_name=options["region"] or "us-east-1")
        return session.client(service, endpoint_url=endpoint, config=config)

    @cached_property
    def _emr_client(self) -> Any:
        client = self.create_client("emr", Config(retries={"total_max_attempts": 1}))
        client.meta.events.register("needs-retry.emr", choose_retry_delay)
        return client


def choose_retry_delay(
    operation: Any, attempts: int, response: Any, caught_exception: Exception | None, **_: Any
) -> float | None:
    """Return the seconds to wait before the next attempt, or None if there must be none.

    This is a handler of botocore's `needs-retry` event. A non-idempotent operation is retried only
    if EMR has certainly not executed it.
    """
    if caught_exception:
        is_unexecuted = isinstance(caught_exception, _UNSENT_REQUEST_ERRORS)
        is_transient = isinstance(caught_exception, _CONNECTION_ERRORS)
    else:
        http_response, body = response
        is_unexecuted = "Throttl" in (body.get("Error", {}).get("Code") or "")
        is_transient = http_response.status_code >= 500
    if is_unexecuted or (is_transient and operation.name not in _NON_IDEMPOTENT_OPERATIONS):
        return _get_retry_delay(attempts, f"EMR's {operation.name}")
    return None


def may_have_executed(error: BaseException) -> bool:
    """Return whether EMR may have executed the request that failed with `error`."""
    if isinstance(error, exceptions.ClientError):
        return bool(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500) >= 500)
    unsent_errors = (exceptions.NoCredentialsError, exceptions.ParamValidationError)
    return not isinstance(error, (*_UNSENT_REQUEST_ERRORS, *unsent_errors))


def retry_storage_call[T](call: Callable[[], T]) -> T:
    """Return the result of the idempotent `call`, which is repeated if it raises OSError."""
    attempt_count = 0
    while True:
        attempt_count += 1
        try:
            return call()
        except OSError:
            if (delay := _get_retry_delay(attempt_count, "a request to S3")) is None:
                raise
            time.sleep(delay)


def _get_retry_delay(attempt_count: int, subject: str) -> float | None:
    if attempt_count > len(RETRY_DELAYS_SECONDS):
        return None
    if attempt_count == 3:
        minutes = sum(RETRY_DELAYS_SECONDS) / 60
        log.info("%s has failed three times; retrying for up to %.0f minutes", subject, minutes)
    return RETRY_DELAYS_SECONDS[attempt_count - 1]
