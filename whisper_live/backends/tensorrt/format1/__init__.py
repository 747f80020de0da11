"""Engine folders of format 1, whose decoder is an engine too. It gathers its cache at every step, and so is slower.

They are still built where Triton cannot run, because the decoder of format 2 needs it.
"""
