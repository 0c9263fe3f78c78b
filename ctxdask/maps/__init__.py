"""Probability maps and guided search."""

from ctxdask import _make_callable

_make_callable(__name__)
