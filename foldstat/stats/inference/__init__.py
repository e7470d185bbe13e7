"""Standard errors, intervals and hypothesis tests."""
