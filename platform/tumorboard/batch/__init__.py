"""Predicting for many scans, in shards that can be spread over workers and resumed."""
