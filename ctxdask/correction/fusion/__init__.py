"""The step `fuse`: the outputs of several detectors become the output of one."""
