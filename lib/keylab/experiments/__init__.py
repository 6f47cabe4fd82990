"""Experiments of the notebooks that `bench` cannot express."""
