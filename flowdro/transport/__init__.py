"""The mathematics of moving samples: flows, objectives, point-wise attacks and budgets.

A *shift* is a displacement in standard units (see `Domain`), with the shape of its batch.
"""
