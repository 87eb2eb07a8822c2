"""Parts of real architectures whose answer an optimiser or a 16-bit type can change in silence.

In each module here, every function without parameters makes one Fragment.
"""
