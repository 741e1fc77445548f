"""Releasing a model from a search, and the ledger of all releases."""
