"""Predicting for many scans, in parcels that can be spread over workers and resumed."""
