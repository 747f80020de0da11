"""Serving engine folders of format 1, which earlier releases built.

Their decoder is an engine too. It gathers its cache at every step, and so is slower.
"""
