"""Imported by a fork server alone, so that the workers of every epoch find the kernels loaded."""

from feedline import kernels

kernels.load_all()
