"""The decorator for the solver's inner functions."""

from ctxdask.arrays import kernel

# They allocate nothing and Python never calls them. Leaving out reference counts and wrappers makes calls
# cheaper and nearly halves the time to compile.
inner = kernel(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
