"""The decorators for the solver's inner functions."""

from ctxdask.arrays import kernel

# They allocate nothing and Python never calls them. Leaving out reference counts and wrappers makes calls
# cheaper, and compiling quicker.
_BARE = {"_nrt": False, "no_cpython_wrapper": True}

inner = kernel(**_BARE)

fast = kernel(**_BARE, fastmath={"nnan", "nsz", "reassoc", "contract"})
"""For loops that meet no NaN and may sum in any order."""

inlined = kernel(**_BARE, forceinline=True)
