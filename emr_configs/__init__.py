"""mrjob profiles, and the AWS templates that go with them."""
