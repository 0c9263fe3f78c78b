"""Where each class lies, alone and against its nearest neighbours, finely enough to tell them apart."""
