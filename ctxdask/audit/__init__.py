"""Find wrong and missing annotations by asking what each box should be, given everything but its label."""

from ctxdask import _make_callable

_make_callable(__name__)
